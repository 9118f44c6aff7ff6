<?xml version="1.0" encoding="UTF-8"?>
<!-- With the distribution's jars, all that a machine without Maven needs to run these tests. -->
<assembly xmlns="http://maven.apache.org/ASSEMBLY/2.2.0">
  <id>tests</id>
  <formats>
    <format>dir</format>
  </formats>
  <includeBaseDirectory>false</includeBaseDirectory>
  <fileSets>
    <fileSet>
      <directory>${project.build.testOutputDirectory}</directory>
      <outputDirectory>classes</outputDirectory>
    </fileSet>
  </fileSets>
  <dependencySets>
    <dependencySet>
      <outputDirectory>lib</outputDirectory>
      <scope>test</scope>
      <includes>
        <include>org.junit.*:*</include>
        <include>org.opentest4j:*</include>
        <include>org.assertj:*</include>
      </includes>
    </dependencySet>
  </dependencySets>
</assembly>
