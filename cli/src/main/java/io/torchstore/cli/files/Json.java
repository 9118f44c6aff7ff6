package io.torchstore.cli.files;

import tools.jackson.core.StreamReadFeature;
import tools.jackson.core.json.JsonReadFeature;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** The two kinds of JSON that come with a model. */
final class Json {
  /** For headers and indexes, where a name that is given twice would hide a tensor. */
  static final ObjectReader STRICT =
      JsonMapper.shared().reader().with(StreamReadFeature.STRICT_DUPLICATE_DETECTION);

  /** Python writes NaN and Infinity. */
  static final ObjectReader PYTHONS =
      JsonMapper.shared().reader().with(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS);

  private Json() {}
}
