package io.torchstore.operator.resource;

import com.fasterxml.jackson.annotation.JsonClassDescription;
import io.fabric8.crd.generator.annotation.AdditionalPrinterColumn;
import io.fabric8.generator.annotation.Default;
import io.fabric8.generator.annotation.ValidationRule;
import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.ShortNames;
import io.fabric8.kubernetes.model.annotation.Version;

@Group("torchstore.io")
@Version("v1alpha1")
@ShortNames("tstore")
@JsonClassDescription(
    "A distributed tensor store: its controllers, and the volumes that hold the bytes.")
@ValidationRule(
    value = "self.metadata.name.size() <= 48",
    message = "metadata.name is too long for the names of its pods: shorten it to 48 characters")
@ValidationRule(
    value = "self.metadata.name.matches('^[a-z][-a-z0-9]*$')",
    message = "metadata.name also names a Service: start it with a letter, and leave out dots")
@AdditionalPrinterColumn(name = "Ready", jsonPath = ".status.conditions[?(@.type=='Ready')].status")
@AdditionalPrinterColumn(
    name = "Reason",
    jsonPath = ".status.conditions[?(@.type=='Ready')].reason")
@AdditionalPrinterColumn(name = "Controllers", jsonPath = ".status.controllersUp")
@AdditionalPrinterColumn(name = "Volumes", jsonPath = ".status.volumesUp")
@AdditionalPrinterColumn(
    name = "Keys",
    jsonPath = ".status.keys",
    type = AdditionalPrinterColumn.Type.INTEGER)
@AdditionalPrinterColumn(name = "Used", jsonPath = ".status.used")
@AdditionalPrinterColumn(
    name = "Age",
    jsonPath = ".metadata.creationTimestamp",
    type = AdditionalPrinterColumn.Type.DATE)
@AdditionalPrinterColumn(name = "Leader", jsonPath = ".status.leader", priority = 1)
@AdditionalPrinterColumn(
    name = "Message",
    jsonPath = ".status.conditions[?(@.type=='Ready')].message",
    priority = 1)
public final class TorchStore extends CustomResource<StoreSpec, StoreStatus> implements Namespaced {
  private static final long serialVersionUID = 1;

  @Default("{}")
  @Override
  public StoreSpec getSpec() {
    return super.getSpec();
  }
}
