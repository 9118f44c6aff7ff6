package io.torchstore.controller.rest;

import io.swagger.v3.oas.annotations.Operation;
import io.swagger.v3.oas.annotations.Parameter;
import io.swagger.v3.oas.annotations.tags.Tag;
import io.torchstore.controller.view.Lease;
import io.torchstore.protocol.access.Bearer;
import java.util.List;
import org.springframework.http.HttpStatus;
import org.springframework.security.core.annotation.AuthenticationPrincipal;
import org.springframework.web.bind.annotation.DeleteMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;

/** The routes of read leases. */
@RestController
@Tag(name = "Leases")
final class LeaseRoutes {
  private final Leader leader;
  private final Leases leases;

  LeaseRoutes(Leader leader, Leases leases) {
    this.leader = leader;
    this.leases = leases;
  }

  @Operation(
      summary = "Keeps a version's memory in place, and gives the handles that reach it",
      description = "Renew the lease after a copy: the bytes are right only if that succeeds.")
  @PostMapping("/v1/leases")
  @ResponseStatus(HttpStatus.CREATED)
  Lease take(
      @RequestParam String key,
      @Parameter(description = "A number, or newest") @RequestParam(defaultValue = "newest")
          String version,
      @Parameter(description = "Of cuda-ipc, shm, ucx and tcp. By default, those that fit.")
          @RequestParam(defaultValue = "")
          List<String> transport,
      @RequestParam(defaultValue = Named.DEFAULT_STORE) String storeName,
      @AuthenticationPrincipal Bearer bearer) {
    var request = Named.version(Named.key(storeName, key), version);
    return leases.take(() -> leader.locate(request), transport, bearer);
  }

  @Operation(summary = "Renews a lease. It fails if the lease has lapsed at any time.")
  @PutMapping("/v1/leases/{id}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void renew(@PathVariable String id, @AuthenticationPrincipal Bearer bearer) {
    leases.renew(id, leader.status(), bearer);
  }

  @Operation(summary = "Ends a lease")
  @DeleteMapping("/v1/leases/{id}")
  @ResponseStatus(HttpStatus.NO_CONTENT)
  void release(@PathVariable String id, @AuthenticationPrincipal Bearer bearer) {
    leases.release(id, leader.status(), bearer);
  }
}
