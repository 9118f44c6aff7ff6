package io.torchstore.service;

import java.io.UncheckedIOException;
import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.UnknownHostException;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.grpc.server.autoconfigure.GrpcServerProperties;

/**
 * Makes the gRPC server listen on exactly this address. Spring looks up the name of the one that it
 * is given and puts that in a URI, where an IPv6 address without brackets loses its host and port.
 */
record GrpcHost(InetAddress host) implements BeanPostProcessor {
  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof GrpcServerProperties properties) {
      properties.setAddress(namedAsItself());
    }
    return bean;
  }

  private InetAddress namedAsItself() {
    // The JDK takes one pair of brackets off.
    String name =
        host instanceof Inet6Address ? "[[" + host.getHostAddress() + "]]" : host.getHostAddress();
    try {
      return InetAddress.getByAddress(name, host.getAddress());
    } catch (UnknownHostException wrongLength) {
      throw new UncheckedIOException(wrongLength);
    }
  }
}
