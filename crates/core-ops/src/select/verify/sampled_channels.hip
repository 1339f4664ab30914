// Computes some whole channels of a batch norm or of its gradient, a block for each, and sets the
// verdict if the plan's are further from them than the tolerance. `spread` is the variance in
// inference, and otherwise the inverse deviation. For a gradient, `shift` is the shift's.

enum { INFERENCE, TRAINING, BACKWARD };

DEVICE void judge(const Args *a, f32 actual, f32 wanted, f32 typical) {
  const f32 error = MATH(fabs, (f32)(actual - wanted));
  // Without a variance or an epsilon there is no right answer.
  if (!(error <= a->tolerance * (MATH(fabs, wanted) + typical)) && MATH(fabs, wanted) < INFINITE && typical < INFINITE)
    COMPARE_AND_SWAP(a->verdict, 0u, 1u);
}

KERNEL {
  FOR_EACH_BLOCK(sample, a->samples) {
    const idx channel = (i64)(a->data_shape[1] - 1) * sample / MAX(a->samples - 1, 1);
    const f32 scale = LOAD(scale, channel), shift = LOAD(shift, channel), count = CHANNEL_SIZE;
    f32 mean = LOAD(mean, channel), inv_std = LOAD(spread, channel), typical = 1;
    sum_f32 first = 0, second = 0;
    if (a->mode == INFERENCE) {
      inv_std = 1 / MATH(sqrt, (f32)(inv_std + a->epsilon));
    } else {
      // In training, the distances are from the plan's mean, which only has to be near.
      FOR_CHANNEL(at, channel) {
        const f32 distance = LOAD(x, at) - mean, factor = a->mode == TRAINING ? distance : (f32)LOAD(grad, at);
        first += factor;
        second += factor * distance;
      }
      BLOCK_SUMS(sum_f32, first, second);
    }
    if (a->mode == TRAINING) {
      const f32 drift = first / count, variance = MAX((f32)(second / count) - drift * drift, 0);
      const f32 exact = 1 / MATH(sqrt, (f32)(variance + a->epsilon));
      judge(a, mean, IS_NAN(mean) ? 0 : mean + drift, 1);
      // A variance that is taken in one pass loses digits where it is small beside the mean.
      typical += mean * mean * exact * exact / 1024;
      judge(a, inv_std, exact, exact * (typical - 1));
      mean += drift;
      inv_std = exact;
    } else if (a->mode == BACKWARD) {
      second *= inv_std;
      judge(a, shift, first, 2 * MATH(sqrt, count));
      judge(a, LOAD(scale_grad, channel), second, 8 * MATH(sqrt, count));
      typical = 4;
    }
    FOR_CHANNEL(at, channel) {
      const f32 standard = (LOAD(x, at) - mean) * inv_std;
      const f32 gradient = scale * inv_std * (LOAD(grad, at) - (f32)(first + standard * second) / count);
      judge(a, LOAD(result, at), a->mode == BACKWARD ? gradient : standard * scale + shift, typical);
    }
  }
}
