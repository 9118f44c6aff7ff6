<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.torchstore</groupId>
    <artifactId>torchstore-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>torchstore-metrics</artifactId>
  <description>The metrics that the controller and the volumes both have</description>

  <dependencies>
    <dependency>
      <groupId>io.torchstore</groupId>
      <artifactId>torchstore-protocol</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.micrometer</groupId>
      <artifactId>micrometer-core</artifactId>
    </dependency>
  </dependencies>
</project>
