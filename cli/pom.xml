<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.torchstore</groupId>
    <artifactId>torchstore-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>torchstore-cli</artifactId>
  <description>The torchstore command and the distribution</description>

  <dependencies>
    <!-- First: the JVM cannot cache its classes, and opens every jar before it to find them. -->
    <dependency>
      <groupId>info.picocli</groupId>
      <artifactId>picocli</artifactId>
      <version>${picocli.version}</version>
    </dependency>
    <dependency>
      <groupId>io.torchstore</groupId>
      <artifactId>torchstore-client</artifactId>
      <version>${project.version}</version>
    </dependency>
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
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <archive>
            <manifest>
              <mainClass>io.torchstore.cli.Main</mainClass>
              <addClasspath>true</addClasspath>
            </manifest>
          </archive>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-assembly-plugin</artifactId>
        <executions>
          <execution>
            <phase>package</phase>
            <goals>
              <goal>single</goal>
            </goals>
            <configuration>
              <finalName>torchstore</finalName>
              <appendAssemblyId>false</appendAssemblyId>
              <attach>false</attach>
              <descriptors>
                <descriptor>src/dist/assembly.xml</descriptor>
              </descriptors>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
