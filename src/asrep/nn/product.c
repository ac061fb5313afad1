/* A matrix product for the network's narrow shapes, on CPUs with AVX-512.
 *
 * PyTorch's x86 builds multiply with MKL, which does not use AVX-512 on AMD processors, and there reaches
 * a third of this kernel's speed. Each element is summed in one fixed order, whatever the threads.
 */
#include "kernels.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

#define WIDE __attribute__((target("avx512f")))
#define UNROLLED _Pragma("GCC unroll 8")
#define HEIGHT 6 /* a tile of 6 rows by 4 vectors takes 24 of the 32 registers */
#define WIDTH 64
#define DEPTH 128 /* a panel of DEPTH by WIDTH fits the first cache */

/* c = start + a . panel, for at most HEIGHT rows. `start` is NULL, or has `start_step` between its rows. */
INLINE WIDE void tile(
    const float *a, Int a_row, Int a_column, const float *panel, const float *start, Int start_step, float *c,
    Int c_row, Int rows, Int depth, __mmask16 last, const int vectors) {
    __m512 sums[HEIGHT][4];
    const float *from[HEIGHT];
    UNROLLED for (int r = 0; r < HEIGHT; r++) {
        Int row = least(r, rows - 1);
        from[r] = a + row * a_row;
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = start ? _mm512_maskz_loadu_ps(v + 1 < vectors ? 0xFFFF : last, start + row * start_step + 16 * v)
                               : _mm512_setzero_ps();
    }
    for (Int i = 0, at = 0; i < depth; i++, at += a_column) {
        __m512 b[4];
        UNROLLED for (int v = 0; v < vectors; v++) b[v] = _mm512_load_ps(panel + i * WIDTH + 16 * v);
        UNROLLED for (int r = 0; r < HEIGHT; r++) {
            __m512 value = _mm512_set1_ps(from[r][at]);
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = _mm512_fmadd_ps(value, b[v], sums[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < HEIGHT; r++) {
        if (r >= rows) break;
        UNROLLED for (int v = 0; v < vectors; v++)
            _mm512_mask_storeu_ps(c + r * c_row + 16 * v, v + 1 < vectors ? 0xFFFF : last, sums[r][v]);
    }
}

/* At most WIDTH columns of the product. */
static WIDE void strip(const float *a, Int a_row, Int a_column, const float *b, Int b_row, Int b_column,
                       const float *start, Int start_step, float *c, Int c_row, Int rows, Int inner, Int columns) {
    _Alignas(64) float panel[DEPTH * WIDTH];
    int vectors = (int)(columns + 15) / 16;
    __mmask16 last = 0xFFFF >> (16 * vectors - columns);
    __m512i apart = _mm512_mullo_epi32(_mm512_set1_epi32((int)b_column),
                                       _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    for (Int first = 0; first < inner; first += DEPTH, start = c, start_step = c_row) {
        Int depth = least(DEPTH, inner - first);
        for (Int i = 0; i < depth; i++)
            for (int v = 0; v < vectors; v++) {
                const float *from = b + (first + i) * b_row + 16 * v * b_column;
                __mmask16 mask = v + 1 < vectors ? 0xFFFF : last;
                _mm512_store_ps(panel + i * WIDTH + 16 * v,
                                b_column == 1 ? _mm512_maskz_loadu_ps(mask, from)
                                              : _mm512_mask_i32gather_ps(_mm512_setzero_ps(), mask, apart, from, 4));
            }
        for (Int r = 0; r < rows; r += HEIGHT) {
#define TILE(vectors) \
    tile(a + r * a_row + first * a_column, a_row, a_column, panel, start ? start + r * start_step : 0, start_step, \
         c + r * c_row, c_row, rows - r, depth, last, vectors)
            if (vectors == 4) TILE(4);
            else if (vectors == 3) TILE(3);
            else if (vectors == 2) TILE(2);
            else TILE(1);
        }
    }
}

int has_product(void) { return __builtin_cpu_supports("avx512f"); }

void product_piece(const float *a, Int a_row, Int a_column, const float *b, Int b_row, Int b_column,
                   const float *bias, float *c, Int rows, Int inner, Int columns) {
    for (Int at = 0; at < columns; at += WIDTH)
        strip(a, a_row, a_column, b + at * b_column, b_row, b_column, bias ? bias + at : 0, 0, c + at, columns, rows,
              inner, least(WIDTH, columns - at));
}

/* c = start + a . b. `a` and `b` come with their strides; `c` is contiguous. */
void product(const float *a, Int a_row, Int a_column, const float *b, Int b_row, Int b_column, const float *start,
             Int start_step, float *c, Int rows, Int inner, Int columns, Int threads) {
    Int strips = (columns + WIDTH - 1) / WIDTH, bands = strips % threads && strips < 4 * threads ? threads : 1;
    Int height = (rows + bands * HEIGHT - 1) / (bands * HEIGHT) * HEIGHT;
#pragma omp parallel for schedule(static) num_threads(threads) if (rows * inner * columns > 1 << 20)
    for (Int piece = 0; piece < bands * strips; piece++) {
        Int r = piece / strips * height, column = piece % strips * WIDTH;
        if (r < rows)
            strip(a + r * a_row, a_row, a_column, b + column * b_column, b_row, b_column,
                  start ? start + r * start_step + column : 0, start_step, c + r * columns + column, columns,
                  least(height, rows - r), inner, least(WIDTH, columns - column));
    }
}
#else
int has_product(void) { return 0; }
void product(void) {}
void product_piece(const float *a, Int a_row, Int a_column, const float *b, Int b_row, Int b_column,
                   const float *bias, float *c, Int rows, Int inner, Int columns) {}
#endif
