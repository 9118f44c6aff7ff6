<?xml version="1.0" encoding="UTF-8"?>
<!-- Until Spring has started, and for the commands that do without it. -->
<configuration>
  <include resource="log.xml"/>
</configuration>
