package io.torchstore.controller.rest;

import com.google.common.base.Ascii;
import io.torchstore.protocol.StoreException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.lang.reflect.Parameter;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ValueConstants;
import org.springframework.web.method.HandlerMethod;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.config.annotation.InterceptorRegistry;
import org.springframework.web.servlet.config.annotation.WebMvcConfigurer;

/**
 * Refuses whatever a request says that its route would not heed. The route would otherwise do
 * something else than was meant: remove every version, say, or those of another key space.
 */
final class KnownParameters implements WebMvcConfigurer, HandlerInterceptor {
  @Override
  public void addInterceptors(InterceptorRegistry registry) {
    registry.addInterceptor(this).addPathPatterns("/v1/**");
  }

  @Override
  public boolean preHandle(HttpServletRequest request, HttpServletResponse response, Object route)
      throws IOException {
    if (route instanceof HandlerMethod method) {
      var known = new LinkedHashMap<String, Parameter>();
      for (Parameter each : method.getMethod().getParameters()) {
        if (each.isAnnotationPresent(RequestParam.class)) {
          known.put(each.getName(), each);
        }
      }
      request.getParameterMap().forEach((name, values) -> check(name, values, known));
      // A form that was posted has been read by now, as parameters.
      if (request.getInputStream().read() >= 0) {
        throw StoreException.invalid("no route takes a body: give the parameters in the query");
      }
    }
    return true;
  }

  private static void check(String name, String[] values, Map<String, Parameter> known) {
    Parameter parameter = known.get(name);
    if (parameter == null) {
      throw StoreException.invalid(
          "this route has no parameter \"%s\". It takes %s."
              .formatted(
                  Ascii.truncate(name, 100, "..."),
                  known.isEmpty() ? "none" : String.join(", ", known.keySet())));
    }
    if (values.length > 1 && parameter.getType() != List.class) {
      throw StoreException.invalid(
          "the parameter %s is given %d times".formatted(name, values.length));
    }
    // As from a variable that is not set. Spring would take the default in its place.
    RequestParam declared = parameter.getAnnotation(RequestParam.class);
    if (values[0].isEmpty()
        && !declared.defaultValue().isEmpty()
        && !declared.defaultValue().equals(ValueConstants.DEFAULT_NONE)) {
      throw StoreException.invalid(
          "the parameter %s is empty. Leave it out to mean %s."
              .formatted(name, declared.defaultValue()));
    }
  }
}
