// Copies packed parts into their places in a packed result. Each has `rows` runs of its own length.

KERNEL {
  FOR_EACH_BLOCK(block, a->count * a->tiles) {
    idx part = block;
    const idx first = split(&part, a->tiles) * TILE, run = a->run[part];
    FOR_EACH_THREAD(i, MIN(TILE, a->rows * run - first)) {
      idx row = first + i;
      const idx column = split(&row, run);
      a->result[row * a->result_run + a->start[part] + column] = a->parts[part][first + i];
    }
  }
}
