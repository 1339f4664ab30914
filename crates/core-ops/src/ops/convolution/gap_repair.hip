// A solver may multiply a tap by zero where it meets no element of the output's gradient, which makes
// NaN of a non-finite weight. Such a weight also shows wherever its tap lands, so one element is read
// for each channel and tap. If that and one of their weights are not finite, `sharers` threads sum the channel's NaN again.

KERNEL {
  FOR_EACH(thread, a->threads) {
    idx share = thread, element[6], tap[3];
    element[2] = split(&share, a->result_shape[2]);
    element[1] = split(&share, a->result_shape[1]);
    FOR_FIXED(axis, 3) {
      tap[axis] = split(&share, a->weight_shape[3 + axis]);
      const idx reach = REACH(tap[axis], axis);
      element[3 + axis] = reach + (MAX(-reach, 0) + a->step[axis] - 1) / a->step[axis] * a->step[axis];
    }
    if (IS_FINITE(LOAD(result, AT(result, 0, element[1], element[2], (element + 3))))) continue;
    int are_finite = 1;
    FOR_ROLLED(filter, a->weight_shape[0]) are_finite &= IS_FINITE(LOAD(weight, AT(weight, filter, element[1], element[2], tap)));
    if (are_finite) continue;
    ROLLED for (idx cell = share; cell < a->channel_len; cell += a->sharers) {
      element[0] = cell;
      FOR_FIXED(back, 3) element[5 - back] = split(&element[0], a->result_shape[5 - back]);
      const idx at = AT(result, element[0], element[1], element[2], (element + 3));
      if (IS_NAN(LOAD(result, at))) STORE(result, at, sum_of(a, element));
    }
  }
}
