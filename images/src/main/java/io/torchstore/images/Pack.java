package io.torchstore.images;

import com.google.cloud.tools.jib.api.Containerizer;
import com.google.cloud.tools.jib.api.ImageReference;
import com.google.cloud.tools.jib.api.InvalidImageReferenceException;
import com.google.cloud.tools.jib.api.Jib;
import com.google.cloud.tools.jib.api.JibContainerBuilder;
import com.google.cloud.tools.jib.api.RegistryException;
import com.google.cloud.tools.jib.api.RegistryImage;
import com.google.cloud.tools.jib.api.TarImage;
import com.google.cloud.tools.jib.api.buildplan.AbsoluteUnixPath;
import com.google.cloud.tools.jib.api.buildplan.FileEntriesLayer;
import com.google.cloud.tools.jib.api.buildplan.FilePermissions;
import com.google.cloud.tools.jib.api.buildplan.Platform;
import com.google.cloud.tools.jib.frontend.CredentialRetrieverFactory;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;

/** Takes a folder with the layers, a registry, a tag, and tar, push or push-insecure. */
final class Pack {
  private Pack() {}

  static void main(String[] arguments) throws Exception {
    Path folder = Path.of(arguments[0]);
    String server = "/opt/torchstore/bin/torchstore";
    Map<String, JibContainerBuilder> images =
        Map.of(
            "controller",
            image(folder, "server").setEntrypoint(server),
            "volume",
            image(folder, "server", "ucx")
                .setEntrypoint(server)
                // Some device plugins put the driver there, and run no ldconfig.
                .addEnvironmentVariable("LD_LIBRARY_PATH", "/opt/ucx/lib:/usr/local/nvidia/lib64"),
            "operator",
            image(folder, "operator")
                .setEntrypoint(
                    "java",
                    "-XX:+UseSerialGC",
                    "-XX:TieredStopAtLevel=1",
                    "-Xms48m",
                    "-XX:MaxRAMPercentage=50",
                    "-XX:+ExitOnOutOfMemoryError",
                    "-jar",
                    "/opt/operator/operator.jar"));
    try {
      for (var image : images.entrySet()) {
        var name =
            ImageReference.parse("%s/%s:%s".formatted(arguments[1], image.getKey(), arguments[2]));
        Containerizer target = target(name, folder.resolve(image.getKey() + ".tar"), arguments[3]);
        image
            .getValue()
            .containerize(
                target
                    .setApplicationLayersCache(folder.resolve("cache"))
                    .setBaseImageLayersCache(folder.resolve("cache")));
        System.out.println(name);
      }
    } catch (InvalidImageReferenceException
        | RegistryException
        | IOException
        | ExecutionException failure) {
      System.err.println("torchstore images: " + failure.getMessage());
      System.exit(1);
    }
  }

  private static Containerizer target(ImageReference name, Path tar, String mode) {
    if (mode.equals("tar")) {
      return Containerizer.to(TarImage.at(tar).named(name));
    }
    var logins = CredentialRetrieverFactory.forImage(name, _ -> {});
    Path docker =
        Path.of(
            System.getenv()
                .getOrDefault("DOCKER_CONFIG", System.getProperty("user.home") + "/.docker"));
    return Containerizer.to(
            RegistryImage.named(name)
                .addCredentialRetriever(logins.dockerConfig(docker.resolve("config.json"))))
        .setAllowInsecureRegistries(mode.equals("push-insecure"));
  }

  private static JibContainerBuilder image(Path folder, String... layers) throws IOException {
    JibContainerBuilder image =
        Jib.fromScratch()
            .setPlatforms(
                Set.of(
                    new Platform(
                        System.getProperty("os.arch").replace("aarch64", "arm64"), "linux")))
            .setUser("65532:65532")
            .addEnvironmentVariable("JAVA_HOME", "/opt/java")
            .addEnvironmentVariable(
                "PATH", "/opt/torchstore/bin:/opt/java/bin:/opt/ucx/bin:/usr/bin")
            .addFileEntriesLayer(layer(folder, "base"));
    for (String each : layers) {
      image.addFileEntriesLayer(layer(folder, each));
    }
    return image;
  }

  private static FileEntriesLayer layer(Path folder, String name) throws IOException {
    var layer = FileEntriesLayer.builder().setName(name);
    try (var tops = Files.list(folder.resolve("layers").resolve(name))) {
      for (Path top : tops.sorted().toList()) {
        layer.addEntryRecursive(
            top, AbsoluteUnixPath.get("/" + top.getFileName()), Pack::permissions);
      }
    }
    return layer.build();
  }

  private static FilePermissions permissions(Path file, AbsoluteUnixPath inImage) {
    return FilePermissions.fromOctalString(
        inImage.toString().equals("/tmp") ? "777" : Files.isExecutable(file) ? "755" : "644");
  }
}
