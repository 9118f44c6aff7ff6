package io.torchstore.controller.rest;

import io.torchstore.protocol.StoreException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.util.List;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.config.annotation.InterceptorRegistry;
import org.springframework.web.servlet.config.annotation.WebMvcConfigurer;

/** Refuses a misspelt parameter, which would otherwise mean its default: another key space, say. */
final class Spelling implements WebMvcConfigurer, HandlerInterceptor {
  private static final List<String> NAMES = List.of("storeName", "pageSize", "pageToken");

  @Override
  public void addInterceptors(InterceptorRegistry registry) {
    registry.addInterceptor(this).addPathPatterns("/v1/**");
  }

  @Override
  public boolean preHandle(HttpServletRequest request, HttpServletResponse response, Object route) {
    for (String given : request.getParameterMap().keySet()) {
      String letters = given.equals("store") ? "storeName" : given.replaceAll("[-_]", "");
      for (String name : NAMES) {
        if (name.equalsIgnoreCase(letters) && !name.equals(given)) {
          throw StoreException.invalid("the parameter %s is spelt %s".formatted(given, name));
        }
      }
    }
    return true;
  }
}
