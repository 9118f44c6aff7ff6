package io.torchstore.controller.rest;

import io.swagger.v3.oas.models.info.Info;
import io.swagger.v3.oas.models.media.Content;
import io.swagger.v3.oas.models.media.IntegerSchema;
import io.swagger.v3.oas.models.media.MediaType;
import io.swagger.v3.oas.models.media.ObjectSchema;
import io.swagger.v3.oas.models.media.StringSchema;
import io.swagger.v3.oas.models.responses.ApiResponse;
import io.swagger.v3.oas.models.security.SecurityRequirement;
import io.swagger.v3.oas.models.security.SecurityScheme;
import org.springdoc.core.customizers.OpenApiCustomizer;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;

/** Wires the REST API, and completes its OpenAPI description. */
@Configuration(proxyBeanMethods = false)
@Import({
  StoreRoutes.class,
  KeyRoutes.class,
  LeaseRoutes.class,
  Leader.class,
  Leaseholders.class,
  Leases.class,
  KnownParameters.class,
  VolumeCalls.class
})
public class RestConfiguration {
  @Bean
  OpenApiCustomizer description() {
    return api -> {
      api.info(new Info().title("TorchStore").version("v1"))
          .schemaRequirement(
              "token", new SecurityScheme().type(SecurityScheme.Type.HTTP).scheme("bearer"))
          .addSecurityItem(new SecurityRequirement().addList("token"))
          .schema(
              "Problem",
              new ObjectSchema()
                  .addProperty("title", new StringSchema())
                  .addProperty("status", new IntegerSchema())
                  .addProperty("detail", new StringSchema())
                  .addProperty("code", new StringSchema().description("Such as KEY_NOT_FOUND")));
      var body = new MediaType().schema(new ObjectSchema().$ref("Problem"));
      var problem =
          new ApiResponse()
              .description("An RFC 9457 problem")
              .content(new Content().addMediaType("application/problem+json", body));
      api.getPaths().values().stream()
          .flatMap(path -> path.readOperations().stream())
          .forEach(operation -> operation.getResponses().addApiResponse("default", problem));
    };
  }
}
