// x * sigmoid(beta * x), and its gradient. Each thread takes every so many elements.

__device__ float gate(float x, float beta) { return 1 / (1 + expf(-beta * x)); }

__global__ void swish(const float *x, float *y, float beta, long long len) {
  long long threads = (long long)gridDim.x * blockDim.x;
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += threads)
    y[i] = x[i] * gate(x[i], beta);
}

__global__ void swish_gradient(const float *x, const float *y_grad, float *x_grad, float beta, long long len) {
  long long threads = (long long)gridDim.x * blockDim.x;
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += threads) {
    float open = gate(x[i], beta);
    x_grad[i] = y_grad[i] * open * (1 + beta * x[i] * (1 - open));
  }
}
