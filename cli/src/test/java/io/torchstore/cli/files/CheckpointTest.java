package io.torchstore.cli.files;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.torchstore.cli.client.Exit;
import io.torchstore.cli.client.Failure;
import io.torchstore.client.Description;
import io.torchstore.protocol.Limits;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.charset.Charset;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class CheckpointTest {
  @TempDir Path folder;

  /** In the header, {@code <DTYPE [SHAPE] BEGIN,END>} stands for a tensor's fields. */
  private Path save(String name, String header, int dataBytes) throws IOException {
    byte[] json =
        header
            .replaceAll(
                "<(\\w+) (\\S+) (\\S+?)>",
                "{\"dtype\": \"$1\", \"shape\": $2, \"data_offsets\": [$3]}")
            .getBytes(UTF_8);
    var file = ByteBuffer.allocate(Long.BYTES + json.length + dataBytes).order(LITTLE_ENDIAN);
    return Files.write(folder.resolve(name), file.putLong(json.length).put(json).array());
  }

  private Path saveOne(String name, String tensor) throws IOException {
    return save(name, "{\"%s\": <U8 [4] 0,4>}".formatted(tensor), 4);
  }

  private static List<String> namesIn(Path path) throws IOException {
    try (var checkpoint = new Checkpoint(path)) {
      return checkpoint.entries().stream().map(Description.Entry::name).toList();
    }
  }

  private static void assertRefused(Path path, String cause) {
    assertThatExceptionOfType(Failure.class)
        .isThrownBy(() -> namesIn(path))
        .withMessageContainingAll(cause, path.toString())
        .matches(failure -> failure.exit() == Exit.BAD_INPUT);
  }

  @Test
  void tensorsComeInTheOrderOfTheirBytes() throws IOException {
    String header =
        """
        {"b": <F32 [] 2,6>, "none": <F32 [0,9] 2,2>, "a": <I8 [2] 0,2>, "__metadata__": null}
        """;
    assertThat(namesIn(save("a", header, 6))).containsExactly("a", "none", "b");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          {"a": <U8 [4] 0,4>, "b": <U8 [4] 2,6>}      | 6 | "a" and "b" overlap
          {"a": <U8 [4] 0,4>, "b": <U8 [4] 0,4>}      | 4 | overlap
          {"a": <U8 [4] 0,4>, "b": <U8 [2] 6,8>}      | 8 | gap of 2 bytes before tensor "b"
          {"a": <U8 [4] 0,4>}                         | 5 | last 1 bytes belong to no tensor
          {"a": <U8 [4] 0,4>, "a": <U8 [4] 0,4>}      | 4 | Duplicate
          {"a": <F32 [4] 0,4>}                        | 4 | takes 16 bytes
          {"a": <U8 [4294967296,4294967296] 0,0>}     | 0 | overflows
          {"a": <U8 [4] 0,18446744073709551620>}      | 4 | whole numbers
          {"a": <U8 [-2,-2] 0,4>}                     | 4 | whole numbers
          {"a": <U8 [4.5] 0,4>}                       | 4 | whole numbers
          {"a": <U8 [4] 4,0>}                         | 4 | not a start and an end
          {"a": <U8 [4] 0,4,4>}                       | 4 | not a start and an end
          {"a": <F6_E2M3 [4] 0,3>}                    | 3 | F6_E2M3
          {"a": <F4 [2,3] 0,3>}                       | 3 | pairs
          {"a": 7}                                    | 0 | no dtype
          {"a": <U8 [4] 0,4>, "__metadata__": {"n": 1}} | 4 | not a map of strings
          {"a": <U8 [4] 0,4>} {}                      | 4 | not valid JSON
          []                                          | 0 | not a JSON object
          {}                                          | 0 | no tensor
          """)
  void aHeaderThatLiesIsRefused(String header, int dataBytes, String cause) throws IOException {
    assertRefused(save("a", header, dataBytes), cause);
  }

  @Test
  void aFileThatIsCutAnywhereIsTruncated() throws IOException {
    Path path = saveOne("a", "w");
    byte[] whole = Files.readAllBytes(path);
    for (int length = 0; length < whole.length; length++) {
      assertRefused(Files.write(path, Arrays.copyOf(whole, length)), "truncated");
    }
  }

  @Test
  void otherKindsOfFileAreNamed() throws IOException {
    Path path = folder.resolve("a");
    assertRefused(Files.writeString(path, "version https://git-lfs.github.com/spec/v1\n"), "LFS");
    assertRefused(Files.writeString(path, "<!DOCTYPE html>"), "not a safetensors file");
    assertRefused(Files.write(path, new byte[64]), "has not finished");
  }

  @Test
  void aFolderWithoutWeightsOrWithTwoSetsSaysWhatToGive() throws IOException {
    Files.createFile(folder.resolve("pytorch_model.bin"));
    assertRefused(folder, "pytorch_model.bin, a pickle");
    saveOne("consolidated.00.safetensors", "w");
    assertRefused(folder, "If consolidated.00.safetensors is a whole model");
    saveOne("consolidated.01.safetensors", "w");
    assertRefused(folder, "no way to tell");
    assertRefused(saveOne("model-00001-of-00002.safetensors", "w"), "only one shard");
    assertRefused(folder, "The index of model-00001-of-00002.safetensors is missing");
    assertThat(namesIn(saveOne("model-00001-of-00001.safetensors", "w"))).containsExactly("w");
    saveOne(Index.ONLY_SHARD, "w");
    assertThat(namesIn(folder)).containsExactly("w");
    Files.delete(folder.resolve("pytorch_model.bin"));
    for (String second : List.of(Folder.ADAPTER, Index.NAME)) {
      Files.createFile(folder.resolve(second));
      assertRefused(folder, "has both model.safetensors and " + second);
    }
  }

  /** Each of {@code boxes} is a rank's: its offsets, a space and its shape. */
  private void saveRanks(String... boxes) throws IOException {
    for (int rank = 0; rank < boxes.length; rank++) {
      String[] box = boxes[rank].split(" ", 2);
      int bytes =
          Stream.of(box[1].split(",")).mapToInt(Integer::parseInt).reduce(1, (a, b) -> a * b);
      String header =
          """
          {"w": <U8 [%s] 0,%d>,
           "__metadata__": {"DCP_SHARDING_INFO": "{\\"w\\": {\\"saved_offsets\\": [%s]}}"}}
          """
              .formatted(box[1], bytes, box[0]);
      Path file =
          save("shard-%05d-model-00001-of-00001.safetensors".formatted(rank + 1), header, bytes);
      byte[] all = Files.readAllBytes(file);
      for (int index = 0; index < bytes; index++) {
        all[all.length - bytes + index] = (byte) (10 * rank + index);
      }
      Files.write(file, all);
    }
  }

  @Test
  void anyChunkOfATensorIsPutTogetherFromItsRanks() throws IOException {
    saveRanks("0,0,0 2,2,2", "0,0,2 2,1,1", "0,1,2 2,1,1", "2,0,0 1,2,3", "3,0,0 0,2,3");
    byte[] whole = {0, 1, 10, 2, 3, 20, 4, 5, 11, 6, 7, 21, 30, 31, 32, 33, 34, 35};
    try (var checkpoint = new Checkpoint(folder)) {
      assertThat(checkpoint.entries().getFirst().shape()).containsExactly(3L, 2L, 3L);
      for (int from = 0; from < whole.length; from++) {
        for (int to = from + 1; to <= whole.length; to++) {
          byte[] chunk = new byte[to - from];
          checkpoint.read("w", from, MemorySegment.ofArray(chunk));
          assertThat(chunk).isEqualTo(Arrays.copyOfRange(whole, from, to));
        }
      }
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          0,0 3,4                         | no shard-00002
          0,0 3,4;4,0 2,4                 | other part is missing
          0,0 3,2;0,2 3,2;3,0 3,2         | other part is missing
          0,0 3,4;3,0 3,4;4,0 2,4         | two saves
          0,0 3,4;3 3                     | two saves
          0,0 3,4;3 3,4                   | do not fit
          0,0 3,4;9223372036854775807,0 3,4 | do not fit
          0,0 3,4;-3,0 3,4                | whole numbers
          0,0 3,4;3,,0 3,4                | not valid JSON
          """)
  void ranksThatDoNotMakeAWholeAreRefused(String boxes, String cause) throws IOException {
    saveRanks(boxes.split(";", -1));
    assertRefused(folder, cause);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          {"a": "../1"}            | outside its folder
          {"a": "sub/../../1"}     | outside its folder
          {"a": "FOLDER/1"}        | outside its folder
          {"a": ""}                | no file's name
          {"a": "1", "b": "3"}     | missing
          {"a": "2", "b": "1"}     | which lacks it
          {"a": "1", "c": "1"}     | which lacks it
          {"a": "1", "a": "2"}     | Duplicate
          {"a": "1", "b": "twin"}  | in both
          {"a": 1}                 | weight_map
          """)
  void anIndexThatLiesIsRefused(String weightMap, String cause) throws IOException {
    saveOne("1", "a");
    saveOne("2", "b");
    save("twin", "{\"a\": <U8 [4] 0,4>, \"b\": <U8 [4] 4,8>}", 8);
    String json = "{\"weight_map\": %s}".formatted(weightMap.replace("FOLDER", folder.toString()));
    Files.writeString(folder.resolve(Index.NAME), json);
    assertRefused(folder, cause);
  }

  @ParameterizedTest
  @ValueSource(strings = {"UTF-8", "UTF-16LE"})
  void anIndexMayBeSavedAsWindowsDoes(String encoding) throws IOException {
    saveOne("1", "é");
    saveOne("2", "b");
    String json = "\uFEFF{\r\n\"weight_map\": {\"é\": \"./1\",\r\n\"b\": \"2\"}}\r\n";
    Path index = Files.writeString(folder.resolve(Index.NAME), json, Charset.forName(encoding));
    assertThat(namesIn(folder)).containsExactly("é", "b").isEqualTo(namesIn(index));
  }

  @Test
  void aFileThatIsSavedAgainMeanwhileIsNoticed() throws IOException {
    Path path = saveOne("a", "w");
    try (var checkpoint = new Checkpoint(path)) {
      checkpoint.checkUnchanged();
      Files.write(path, new byte[8]);
      assertThatThrownBy(() -> checkpoint.read("w", 0, MemorySegment.ofArray(new byte[4])))
          .hasMessageContaining("changed while");
      assertThatThrownBy(checkpoint::checkUnchanged).hasMessageContaining("changed while");
    }
  }

  @Test
  void extrasKeepWhatFitsAndNameTheRest() throws IOException {
    String header =
        """
        {"w": <U8 [4] 0,4>, "__metadata__": {"tags": "%s", "format": "np"}}
        """
            .formatted("x".repeat(Limits.ATTACHMENT_BYTES));
    save(Index.ONLY_SHARD, header, 4);
    Files.writeString(folder.resolve("config.json"), "\uFEFF{\"limit\": Infinity}\n");
    Files.writeString(folder.resolve("generation_config.json"), "not JSON");
    try (var checkpoint = new Checkpoint(folder)) {
      Extras extras = Extras.of(checkpoint);
      assertThat(extras.leftOut.keySet())
          .containsExactly("generation_config.json", "__metadata__.tags");
      Extras back = Extras.parse("", extras.toJson());
      assertThat(back.header).isEqualTo(Map.of("format", "np"));
      assertThat(back.files).isEqualTo(Map.of("config.json", "{\"limit\": Infinity}\n"));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"{}", "{\"files\": 3, \"safetensors\": [1], \"loss\": NaN}"})
  void otherMetadataMeansNothing(String json) {
    Extras extras = Extras.parse(json, json);
    assertThat(extras.header).isEqualTo(Map.of("format", "pt"));
    assertThat(extras.files).isEmpty();
  }

  @Test
  void metadataThatOnlyPythonCanReadDoesNotStopAnExport() {
    Extras extras = Extras.parse("{\"seed\": %s}".formatted("9".repeat(2000)), "");
    assertThat(extras.header).isEqualTo(Map.of("format", "pt"));
  }
}
