<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.torchstore</groupId>
    <artifactId>torchstore-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>torchstore-transport</artifactId>
  <description>Host and GPU memory, and the transports that reach it</description>

  <properties>
    <maven.main.skip>false</maven.main.skip>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.torchstore</groupId>
      <artifactId>torchstore-protocol</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.jcuda</groupId>
      <artifactId>jcuda</artifactId>
      <version>${jcuda.version}</version>
      <exclusions>
        <!-- Its classifier is guessed from the build machine; the next dependency names it. -->
        <exclusion>
          <groupId>org.jcuda</groupId>
          <artifactId>jcuda-natives</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.jcuda</groupId>
      <artifactId>jcuda-natives</artifactId>
      <version>${jcuda.version}</version>
      <scope>runtime</scope>
      <classifier>linux-x86_64</classifier>
    </dependency>
    <dependency>
      <groupId>org.openucx</groupId>
      <artifactId>jucx</artifactId>
      <version>${jucx.version}</version>
    </dependency>
    <dependency>
      <groupId>com.github.marianobarrios</groupId>
      <artifactId>tls-channel</artifactId>
      <version>0.9.1</version>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <!-- Both clients launch the same kernel. -->
      <resource>
        <directory>../client-python/src/torchstore/_copy</directory>
        <includes>
          <include>copy_table.ptx</include>
        </includes>
        <targetPath>io/torchstore/transport/copy</targetPath>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <version>3.6.4</version>
        <executions>
          <execution>
            <id>native-library</id>
            <phase>generate-resources</phase>
            <goals>
              <goal>exec</goal>
            </goals>
            <configuration>
              <executable>${project.basedir}/../native/toolchain.sh</executable>
              <arguments>
                <argument>${project.basedir}/../native/build.py</argument>
                <argument>${project.build.outputDirectory}/io/torchstore/transport/linux</argument>
              </arguments>
              <skip>${maven.main.skip}</skip>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
