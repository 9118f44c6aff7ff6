package io.torchstore.architecture;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static com.tngtech.archunit.library.dependencies.SlicesRuleDefinition.slices;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import com.tngtech.archunit.core.importer.Location;
import com.tngtech.archunit.core.importer.Locations;
import com.tngtech.archunit.lang.ArchRule;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.FieldSource;

/** The rules of docs/design.md. Each must pass the product, and catch a class that breaks it. */
class ArchitectureTest {
  /** The offender is a class in the package {@code from} with a field of the type {@code to}. */
  record Rule(String name, ArchRule rule, String from, String to) {
    String offender() {
      return "Offends" + name.replaceAll("\\W", "");
    }

    @Override
    public String toString() {
      return name;
    }
  }

  static final List<Rule> RULES =
      List.of(
          new Rule(
              "a folder uses only those in its row",
              Folders.rule(),
              "volume",
              "io.torchstore.controller.catalog.Catalog"),
          new Rule(
              "the client has no Spring",
              noClasses()
                  .that()
                  .resideInAnyPackage(ours("client..", "transport..", "protocol.."))
                  .should()
                  .dependOnClassesThat()
                  .resideInAPackage("org.springframework.."),
              "transport.tcp",
              "org.springframework.core.SpringVersion"),
          new Rule(
              "catalog, allocator and planner are plain Java",
              plain(
                  "controller.catalog",
                  "controller.placement",
                  "volume.arena",
                  "protocol.layout",
                  "protocol.plan"),
              "controller.catalog",
              "io.grpc.Channel"),
          new Rule(
              "the operator makes no gRPC call",
              noClasses()
                  .that()
                  .resideInAnyPackage(ours("operator.."))
                  .should()
                  .dependOnClassesThat()
                  .resideInAnyPackage("io.grpc..", "com.google.protobuf.."),
              "operator.admin",
              "io.grpc.Channel"),
          new Rule(
              "the operator makes HTTP calls only in its admin package",
              noClasses()
                  .that()
                  .resideInAnyPackage(ours("operator.."))
                  .and()
                  .resideOutsideOfPackages(ours("operator.admin"))
                  .should()
                  .dependOnClassesThat()
                  .haveNameMatching("java.net.http\\..*|.*\\.Rest(Client|Template)"),
              "operator.plan",
              "java.net.http.HttpClient"),
          new Rule(
              "JCuda stays in its package",
              only("jcuda\\..*", "transport.memory"),
              "transport.cudaipc",
              "jcuda.Pointer"),
          new Rule(
              "JUCX stays in its package",
              only("org.openucx\\..*", "transport.ucx"),
              "transport.remote",
              "org.openucx.jucx.ucp.UcpWorker"),
          new Rule(
              "native calls stay in their packages",
              only(
                  "java.lang.foreign.(Linker|SymbolLookup|FunctionDescriptor).*",
                  "transport.linux",
                  "transport.cuda"),
              "client",
              "java.lang.foreign.Linker"),
          new Rule(
              "foreign memory stays where bytes move",
              only(
                  "java.lang.foreign\\..*",
                  "transport..",
                  "client",
                  "protocol.plan",
                  "volume.fanout",
                  "volume.disk",
                  "cli",
                  "cli.files",
                  "cli.probe"),
              "controller.rpc",
              "java.lang.foreign.MemorySegment"),
          handle("Shm", "shm"),
          handle("CudaIpc", "cudaipc"),
          handle("Tcp", "tcp"),
          handle("Ucx", "ucx"),
          new Rule(
              "packages form no cycle",
              slices().matching("io.(**)").should().beFreeOfCycles(),
              "controller.placement",
              "io.torchstore.controller.catalog.Catalog"));

  private static JavaClasses product;
  private static JavaClasses withOffenders;

  private static String[] ours(String... packages) {
    return Stream.of(packages).map(name -> "io.torchstore." + name).toArray(String[]::new);
  }

  private static ArchRule only(String classNames, String... packages) {
    return noClasses()
        .that()
        .resideOutsideOfPackages(ours(packages))
        .should()
        .dependOnClassesThat()
        .haveNameMatching(classNames);
  }

  private static ArchRule plain(String... packages) {
    var allowed = new ArrayList<>(List.of(ours(packages)));
    allowed.addAll(List.of(ours("protocol", "wire..", "transport.memory")));
    allowed.addAll(
        List.of("java..", "org.jspecify..", "com.google.common..", "com.google.protobuf.."));
    return classes()
        .that()
        .resideInAnyPackage(ours(packages))
        .should()
        .onlyDependOnClassesThat()
        .resideInAnyPackage(allowed.toArray(String[]::new));
  }

  private static Rule handle(String prefix, String transport) {
    String type = "io.torchstore.wire." + prefix + "Handle";
    return new Rule(
        "only " + transport + " looks inside its handles",
        only(type + ".*", "transport." + transport),
        "transport.remote",
        type);
  }

  @BeforeAll
  static void readClasses(@TempDir Path folder) throws IOException {
    var arguments = new ArrayList<>(List.of("-proc:none"));
    for (Rule rule : RULES) {
      String source =
          "package io.torchstore.%s; class %s { %s field; }"
              .formatted(rule.from(), rule.offender(), rule.to());
      arguments.add(Files.writeString(folder.resolve(rule.offender() + ".java"), source) + "");
    }
    var compiler = ToolProvider.getSystemJavaCompiler();
    assertThat(compiler.run(null, null, null, arguments.toArray(String[]::new))).isZero();

    var importer =
        new ClassFileImporter()
            .withImportOption(ImportOption.Predefined.DO_NOT_INCLUDE_TESTS)
            // What protoc wrote is large, and follows no rule of ours.
            .withImportOption(file -> !file.contains("/io/torchstore/wire/"));
    var locations = new ArrayList<>(Locations.ofPackage("io.torchstore"));
    product = importer.importLocations(locations);
    locations.add(Location.of(folder));
    withOffenders = importer.importLocations(locations);
  }

  @ParameterizedTest
  @FieldSource("RULES")
  void theProductKeepsTheRule(Rule rule) {
    rule.rule().check(product);
  }

  @ParameterizedTest
  @FieldSource("RULES")
  void anOffenderIsCaught(Rule rule) {
    assertThat(rule.rule().evaluate(withOffenders).getFailureReport().getDetails())
        .anyMatch(violation -> violation.contains(rule.offender()));
  }
}
