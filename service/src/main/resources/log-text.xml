<?xml version="1.0" encoding="UTF-8"?>
<included>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <!-- A message stays on its line and a stack trace is indented, so neither can pass for an
           entry. Neither can steer a terminal. -->
      <pattern>%d{ISO8601} %-5level %logger{0}: %replace(%msg){'[\p{Cc}\p{Zl}\p{Zp}]', '?'}%n%replace(%replace(%ex){'[\p{Cc}&amp;&amp;[^\n\t]]', '?'}){'(?m)^', '  '}%nopex</pattern>
    </encoder>
  </appender>
</included>
