<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <springProperty name="logFormat" source="torchstore.service.log-format" defaultValue="text"/>
  <include resource="log.xml"/>
</configuration>
