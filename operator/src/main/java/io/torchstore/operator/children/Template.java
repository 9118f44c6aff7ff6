package io.torchstore.operator.children;

import static java.util.Objects.requireNonNullElse;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.cfg.CoercionAction;
import com.fasterxml.jackson.databind.cfg.CoercionInputShape;
import com.fasterxml.jackson.databind.exc.InvalidFormatException;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.type.LogicalType;
import io.fabric8.kubernetes.api.model.ObjectMeta;
import io.fabric8.kubernetes.api.model.Pod;
import java.util.Map;
import java.util.stream.Collectors;

/**
 * Lays a user's template over a pod. Objects are merged, and so are items of a list that have the
 * same name or mount path. Other lists are replaced, and a null removes its field.
 */
final class Template {
  private static final JsonMapper JSON =
      JsonMapper.builder()
          .enable(SerializationFeature.ORDER_MAP_ENTRIES_BY_KEYS)
          // By now YAML has made 1 of 1.0, 42798 of 0123456 and false of no.
          .withCoercionConfig(
              LogicalType.Textual,
              text ->
                  text.setCoercion(CoercionInputShape.Integer, CoercionAction.Fail)
                      .setCoercion(CoercionInputShape.Float, CoercionAction.Fail)
                      .setCoercion(CoercionInputShape.Boolean, CoercionAction.Fail))
          .build();

  private Template() {}

  static Pod over(Pod own, Map<String, Object> template, Role role) {
    Pod laid =
        read(
            merge(JSON.valueToTree(own), JSON.valueToTree(template)),
            Pod.class,
            "podTemplate",
            role);
    // The operator must still know the pod as its own.
    ObjectMeta given = requireNonNullElse(laid.getMetadata(), own.getMetadata());
    laid.setMetadata(
        own.getMetadata()
            .edit()
            .withLabels(given.getLabels())
            .addToLabels(own.getMetadata().getLabels())
            .withAnnotations(given.getAnnotations())
            .build());
    return laid;
  }

  static <T> T read(Object value, Class<T> type, String field, Role role) {
    try {
      return JSON.convertValue(value, type);
    } catch (IllegalArgumentException malformed) {
      if (malformed.getCause() instanceof InvalidFormatException number
          && number.getTargetType() == String.class) {
        throw new InvalidSpec(
            "the %s's %s needs quotes around the value of %s"
                .formatted(
                    role.word,
                    field,
                    number.getPath().stream()
                        .map(step -> requireNonNullElse(step.getFieldName(), "" + step.getIndex()))
                        .collect(Collectors.joining("."))));
      }
      throw new InvalidSpec(
          "the %s's %s is malformed: %s".formatted(role.word, field, malformed.getMessage()));
    }
  }

  /** The same text for equal pods, whatever the order of their maps. */
  static String canonical(Pod pod) {
    return JSON.valueToTree(pod).toString();
  }

  private static JsonNode merge(JsonNode base, JsonNode over) {
    if (base instanceof ObjectNode fields && over.isObject()) {
      for (Map.Entry<String, JsonNode> field : over.properties()) {
        if (field.getValue().isNull()) {
          fields.remove(field.getKey());
        } else {
          fields.set(field.getKey(), merge(fields.path(field.getKey()), field.getValue()));
        }
      }
      return fields;
    }
    if (base instanceof ArrayNode items && !keyOf(items.path(0)).isEmpty() && over.isArray()) {
      for (JsonNode item : over) {
        items
            .valueStream()
            .filter(each -> keyOf(each).equals(keyOf(item)))
            .findFirst()
            .ifPresentOrElse(same -> merge(same, item), () -> items.add(item));
      }
      return items;
    }
    return over;
  }

  private static String keyOf(JsonNode item) {
    return item.path(item.has("mountPath") ? "mountPath" : "name").asText();
  }
}
