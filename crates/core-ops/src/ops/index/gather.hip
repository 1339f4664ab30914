// Copies each packed element from its partner. One whose index is out of range becomes zero.

KERNEL {
  FOR_EACH(position, a->runs) {
    Run run = find_run(a, position);
    LANES_OF(result_stored) lanes;
    idx offset;
    int is_valid = 1;
    if (a->indices_step == 0 && find_offset(a, run.indices, &offset, 0)) {
      LOAD_LANES(lanes, a->source + run.base + offset, a->base_step, run.len);
    } else {
      FOR_LANES(lane, run.len) {
        const idx real = MIN(lane, run.len - 1);
        const int found = find_offset(a, run.indices + real * a->indices_step, &offset, 0);
        lanes.at[lane] = found ? a->source[run.base + real * a->base_step + offset] : 0;
        is_valid &= found;
      }
    }
    if (!is_valid) FOR_ROLLED(lane, run.len) look_up(a, run.indices + lane * a->indices_step, &offset);
    STORE_LANES(a->result + run.packed, lanes, a->packed_step, run.len);
  }
}
