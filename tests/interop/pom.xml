<!-- Lists the libraries that Driver.java runs with. Nothing is built here. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.xdspilot</groupId>
  <artifactId>interop</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <grpc.version>1.85.1</grpc.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-xds</artifactId>
      <version>${grpc.version}</version>
    </dependency>
  </dependencies>
</project>
