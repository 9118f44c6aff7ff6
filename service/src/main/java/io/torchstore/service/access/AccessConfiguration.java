package io.torchstore.service.access;

import static org.springframework.security.web.servlet.util.matcher.PathPatternRequestMatcher.pathPattern;

import io.torchstore.protocol.StoreException;
import io.torchstore.protocol.access.Role;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.Optional;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.grpc.server.GlobalServerInterceptor;
import org.springframework.http.HttpHeaders;
import org.springframework.http.HttpMethod;
import org.springframework.http.MediaType;
import org.springframework.http.ProblemDetail;
import org.springframework.security.authorization.AuthorizationManager;
import org.springframework.security.config.annotation.web.builders.HttpSecurity;
import org.springframework.security.config.annotation.web.configurers.AbstractHttpConfigurer;
import org.springframework.security.config.http.SessionCreationPolicy;
import org.springframework.security.web.SecurityFilterChain;
import org.springframework.security.web.access.intercept.RequestAuthorizationContext;
import org.springframework.security.web.authentication.AnonymousAuthenticationFilter;
import org.springframework.security.web.authentication.AuthenticationFilter;
import org.springframework.security.web.csrf.CsrfFilter;
import org.springframework.security.web.firewall.RequestRejectedHandler;
import org.springframework.security.web.util.matcher.RequestMatcher;
import org.springframework.security.web.util.matcher.RequestMatchers;
import tools.jackson.databind.json.JsonMapper;

/** Guards the gRPC and HTTP ports of an application that supplies its {@link Access}. */
@Configuration(proxyBeanMethods = false)
@Import(Problems.class)
public class AccessConfiguration {
  @Bean
  @GlobalServerInterceptor
  GrpcAccess grpcAccess(Access access) {
    return new GrpcAccess(access);
  }

  @Bean
  SecurityFilterChain httpAccess(HttpSecurity http, Access access, JsonMapper json) {
    RequestMatcher open =
        RequestMatchers.anyOf(
            pathPattern("/actuator/health/**"),
            RequestMatchers.allOf(pathPattern("/actuator/prometheus"), _ -> access.openMetrics()),
            request -> request.getDispatcherType() == DispatcherType.ERROR);
    var tokens =
        new AuthenticationFilter(
            new TokenAuthentication(access.tokens()),
            request -> TokenAuthentication.shownIn(request.getHeader(HttpHeaders.AUTHORIZATION)));
    tokens.setRequestMatcher(RequestMatchers.not(open));
    tokens.setSuccessHandler((_, _, _) -> {});
    tokens.setFailureHandler((_, response, denial) -> {
      response.addHeader(HttpHeaders.WWW_AUTHENTICATE, "Bearer realm=\"TorchStore\"");
      response.addHeader(HttpHeaders.WWW_AUTHENTICATE, "Basic realm=\"TorchStore\"");
      refuse(response, TokenAuthentication.refusalIn(denial), json);
    });
    var origins = new Origins(access.hostNames());
    Filter ownOrigin =
        (request, response, next) -> {
          Optional<ProblemDetail> refusal = origins.refusal((HttpServletRequest) request);
          if (refusal.isPresent()) {
            refuse((HttpServletResponse) response, refusal.get(), json);
          } else {
            next.doFilter(request, response);
          }
        };
    // Spring's defence against CSRF needs a session. The check of the origin takes its place.
    return http.csrf(AbstractHttpConfigurer::disable)
        .logout(AbstractHttpConfigurer::disable)
        .sessionManagement(each -> each.sessionCreationPolicy(SessionCreationPolicy.STATELESS))
        .addFilterAt(ownOrigin, CsrfFilter.class)
        .addFilterBefore(tokens, AnonymousAuthenticationFilter.class)
        .exceptionHandling(each ->
            each.accessDeniedHandler((_, response, denial) ->
                refuse(response, TokenAuthentication.refusalIn(denial), json)))
        .authorizeHttpRequests(routes -> {
          routes.requestMatchers(open).permitAll();
          routes.requestMatchers(HttpMethod.GET).access(needs(Role.READ));
          routes.requestMatchers(HttpMethod.HEAD).access(needs(Role.READ));
          routes.requestMatchers("/v1/leases/**").access(needs(Role.READ));
          routes.requestMatchers("/v1/keys", "/v1/pins/**").access(needs(Role.WRITE));
          routes.anyRequest().access(needs(Role.ADMIN));
        })
        .build();
  }

  private static AuthorizationManager<RequestAuthorizationContext> needs(Role role) {
    return (known, _) -> TokenAuthentication.require(role, known.get());
  }

  /** Spring's own message may quote a header, and so a token. */
  @Bean
  RequestRejectedHandler rejections(JsonMapper json) {
    return (_, response, _) ->
        refuse(
            response,
            StoreException.invalid("the request's path or headers are not allowed"),
            json);
  }

  private static void refuse(HttpServletResponse response, StoreException refusal, JsonMapper json)
      throws IOException {
    refuse(response, Problems.of(refusal), json);
  }

  private static void refuse(HttpServletResponse response, ProblemDetail problem, JsonMapper json)
      throws IOException {
    response.setStatus(problem.getStatus());
    response.setContentType(MediaType.APPLICATION_PROBLEM_JSON_VALUE);
    json.writeValue(response.getOutputStream(), problem);
  }
}
