<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>4.2.0</version>
    <relativePath/>
  </parent>

  <groupId>io.torchstore</groupId>
  <artifactId>torchstore-parent</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>
  <name>TorchStore</name>
  <description>A distributed tensor store for PyTorch weights</description>

  <licenses>
    <license>
      <name>Apache-2.0</name>
    </license>
  </licenses>

  <modules>
    <module>protocol</module>
    <module>transport</module>
    <module>service</module>
    <module>controller-service</module>
    <module>volume-service</module>
    <module>client-java</module>
    <module>cli</module>
    <module>operator</module>
    <module>images</module>
    <module>integration-tests/architecture</module>
    <!-- After cli, whose distribution its tests start. -->
    <module>integration-tests/java-client</module>
  </modules>

  <properties>
    <java.version>25</java.version>
    <jcuda.version>12.6.0</jcuda.version>
    <jucx.version>1.18.1</jucx.version>
    <picocli.version>4.7.7</picocli.version>
    <ratis.version>3.3.0</ratis.version>
    <springdoc.version>3.2.0</springdoc.version>
    <surefire.timeout>1200</surefire.timeout>
    <test.options>--enable-native-access=ALL-UNNAMED --sun-misc-unsafe-memory-access=allow -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx2g -XX:+ExitOnOutOfMemoryError</test.options>
  </properties>

  <dependencyManagement>
    <dependencies>
      <!-- gRPC asks for the Android flavour, which lacks methods that this one has. -->
      <dependency>
        <groupId>com.google.guava</groupId>
        <artifactId>guava</artifactId>
        <version>33.6.0-jre</version>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.jspecify</groupId>
      <artifactId>jspecify</artifactId>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.assertj</groupId>
      <artifactId>assertj-core</artifactId>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <pluginManagement>
      <plugins>
        <!-- A service's jar for `java -jar`, beside the plain one that the distribution has. -->
        <plugin>
          <groupId>org.springframework.boot</groupId>
          <artifactId>spring-boot-maven-plugin</artifactId>
          <configuration>
            <classifier>exec</classifier>
            <attach>false</attach>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-jar-plugin</artifactId>
          <configuration>
            <archive>
              <manifestEntries>
                <Enable-Native-Access>ALL-UNNAMED</Enable-Native-Access>
              </manifestEntries>
            </archive>
          </configuration>
        </plugin>
      </plugins>
    </pluginManagement>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <argLine>${test.options}</argLine>
        </configuration>
      </plugin>
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <java>
            <googleJavaFormat>
              <version>2.0.0</version>
            </googleJavaFormat>
            <removeUnusedImports/>
          </java>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <!-- What ./check adds to a build: Error Prone on all code, NullAway on the source. -->
    <profile>
      <id>lint</id>
      <modules>
        <module>integration-tests</module>
        <module>benchmarks/java</module>
      </modules>
      <properties>
        <errorprone>-Xplugin:ErrorProne -XepExcludedPaths:.*/generated-sources/.*</errorprone>
      </properties>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-compiler-plugin</artifactId>
            <configuration>
              <failOnWarning>true</failOnWarning>
              <annotationProcessorPaths>
                <path>
                  <groupId>com.google.errorprone</groupId>
                  <artifactId>error_prone_core</artifactId>
                  <version>2.53.0</version>
                </path>
                <path>
                  <groupId>com.uber.nullaway</groupId>
                  <artifactId>nullaway</artifactId>
                  <version>0.14.4</version>
                </path>
              </annotationProcessorPaths>
              <compilerArgs>
                <arg>-XDcompilePolicy=simple</arg>
                <arg>--should-stop=ifError=FLOW</arg>
              </compilerArgs>
            </configuration>
            <executions>
              <execution>
                <id>default-compile</id>
                <configuration>
                  <compilerArgs combine.children="append">
                    <arg>${errorprone} -Xep:NullAway:ERROR -XepOpt:NullAway:AnnotatedPackages=io.torchstore -XepOpt:NullAway:UnannotatedSubPackages=io.torchstore.wire -XepOpt:NullAway:ExcludedFieldAnnotations=picocli.CommandLine.Spec</arg>
                  </compilerArgs>
                </configuration>
              </execution>
              <execution>
                <id>default-testCompile</id>
                <configuration>
                  <compilerArgs combine.children="append">
                    <arg>${errorprone} -Xep:NullAway:OFF</arg>
                  </compilerArgs>
                </configuration>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
    <!-- For testbed/containers.sh. -->
    <profile>
      <id>containers</id>
      <modules>
        <module>integration-tests</module>
      </modules>
    </profile>
  </profiles>
</project>
