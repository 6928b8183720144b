<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves Beam's Flink runner and Flink itself into one folder of jars. Nothing is compiled. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>beam_tfrec</groupId>
  <artifactId>local-flink</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <!-- The Python SDK must be the same release as the runner; run.sh reads this line. -->
    <beam.version>2.77.0</beam.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-1.20</artifactId>
      <version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.16</version>
    </dependency>
  </dependencies>
</project>
