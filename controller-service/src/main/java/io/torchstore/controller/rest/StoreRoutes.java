package io.torchstore.controller.rest;

import io.swagger.v3.oas.annotations.Operation;
import io.swagger.v3.oas.annotations.tags.Tag;
import io.torchstore.controller.view.Group;
import io.torchstore.controller.view.Store;
import io.torchstore.controller.view.Volume;
import io.torchstore.protocol.access.Bearer;
import io.torchstore.wire.DrainRequest;
import io.torchstore.wire.ResizeRequest;
import java.util.List;
import java.util.UUID;
import org.springframework.http.HttpStatus;
import org.springframework.security.core.annotation.AuthenticationPrincipal;
import org.springframework.web.bind.annotation.DeleteMapping;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;

/** The routes of the store, its volumes and its groups. */
@RestController
@Tag(name = "Store")
final class StoreRoutes {
  record Volumes(List<Volume> volumes) {}

  record Groups(List<Group> groups) {}

  private final Leader leader;
  private final Leaseholders leaseholders;

  StoreRoutes(Leader leader, Leaseholders leaseholders) {
    this.leader = leader;
    this.leaseholders = leaseholders;
  }

  @Operation(
      summary = "Totals, the controllers' states, pieces at risk, and the store names in use")
  @GetMapping("/v1/store")
  Store store() {
    return Store.of(leader.status());
  }

  @Operation(summary = "Each volume's state, and its use on the host and on each GPU")
  @GetMapping("/v1/volumes")
  Volumes volumes() {
    return new Volumes(Volume.allOf(leader.status()));
  }

  @Operation(summary = "The clients that hold memory, on each volume")
  @GetMapping("/v1/leaseholders")
  Leaseholders.Found leaseholders(@AuthenticationPrincipal Bearer bearer) {
    return leaseholders.list(leader.status(), bearer.token());
  }

  @Operation(summary = "Ends a client's leases, and lists what it held. Needs an admin token.")
  @DeleteMapping("/v1/leaseholders/{id}")
  Leaseholders.Found endLeases(@PathVariable String id, @AuthenticationPrincipal Bearer bearer) {
    return leaseholders.end(id, leader.status(), bearer.token());
  }

  @Operation(summary = "The groups of processes, with their ranks and what they have written")
  @GetMapping("/v1/groups")
  Groups groups() {
    return new Groups(leader.groups().getGroupsList().stream().map(Group::of).toList());
  }

  @Operation(summary = "Starts to move a volume's pieces to the others. Needs an admin token.")
  @PutMapping("/v1/drains")
  @ResponseStatus(HttpStatus.ACCEPTED)
  Volume drain(@RequestParam String volume) {
    return setDraining(volume, true);
  }

  @Operation(summary = "Lets a volume take pieces again. Needs an admin token.")
  @DeleteMapping("/v1/drains")
  Volume undrain(@RequestParam String volume) {
    return setDraining(volume, false);
  }

  @Operation(summary = "Changes the number of controllers in the group. Needs an admin token.")
  @PutMapping("/v1/controllers")
  Store resize(@RequestParam int count) {
    leader.resize(ResizeRequest.newBuilder().setControllers(count).build());
    return store();
  }

  private Volume setDraining(String volume, boolean draining) {
    var request = DrainRequest.newBuilder().setRequestId(UUID.randomUUID().toString());
    return Volume.of(leader.drain(request.setVolume(volume).setDraining(draining).build()));
  }
}
