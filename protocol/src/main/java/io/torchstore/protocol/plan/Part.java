package io.torchstore.protocol.plan;

import io.torchstore.protocol.layout.Box;
import java.util.List;

/** A box of an entry as this process holds it, from the start of a block. It is never empty. */
public record Part(Box box, Element element, List<Long> strideBytes, Block block) {}
