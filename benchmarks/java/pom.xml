<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.torchstore</groupId>
    <artifactId>torchstore-parent</artifactId>
    <version>0.1.0</version>
    <relativePath>../../pom.xml</relativePath>
  </parent>
  <artifactId>torchstore-benchmarks</artifactId>
  <description>Built only for the linters. The benchmark runs these from source.</description>

  <dependencies>
    <dependency>
      <groupId>io.torchstore</groupId>
      <artifactId>torchstore-controller-service</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.torchstore</groupId>
      <artifactId>torchstore-volume-service</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.torchstore</groupId>
      <artifactId>torchstore-client</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
