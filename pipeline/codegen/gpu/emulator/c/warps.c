// The warp-wide instructions, with the lane layouts of NVIDIA's PTX manual. Part of machine.c.
//
// The layouts are stated here and not taken from the instruction files, so that a wrong file gives a wrong
// result. The manual calls `lane / 4` the group, and `lane % 4` the thread in the group.

// intrinsics.py lists these in the same order.
typedef enum { F16, BF16, TF32, S8, U8 } Type;

static void meet(int call, void (*instruction)(Thread **), uint32_t *registers, int a, int b, int c, int d) {
    current->instruction = instruction;
    current->registers = registers;
    __builtin_memcpy(current->modifiers, (int[]){a, b, c, d}, sizeof current->modifiers);
    stop_at(AT_WARP_INSTRUCTION, call);
}

typedef union { uint32_t bits; float number; } Word;

static float as_float(uint32_t bits) { return (Word){.bits = bits}.number; }

static uint32_t as_bits(float number) { return (Word){.number = number}.bits; }

static int elements_per_register(Type type) { return type == TF32 ? 1 : type >= S8 ? 4 : 2; }

// Returns the element at `position` of a register, the lowest first. A float holds each of the types exactly.
static float element_of(uint32_t bits, int position, Type type) {
    uint32_t half = bits >> 16 * (position % 2) & 0xFFFF, size = half & 0x7FFF;
    switch (type) {
    case F16:
        bits = size >= 0x7C00 ? size << 13 | 0x7F800000 : as_bits(as_float(size << 13) * 0x1p112f);
        return as_float(bits | (half & 0x8000) << 16);
    case BF16: return as_float(half << 16);
    case TF32: return as_float(bits & 0xFFFFE000);  // A tensor core ignores the last 13 bits.
    case S8: return (int8_t)(bits >> 8 * position);
    case U8: return (uint8_t)(bits >> 8 * position);
    }
}

// A tensor core truncates its float32 sums, where other instructions round them to the nearest.
static float toward_zero(double exact) {
    float nearest = exact;
    bool grew = __builtin_fabs(nearest) > __builtin_fabs(exact);
    return grew && !__builtin_isinf(nearest) ? as_float(as_bits(nearest) - 1) : nearest;
}

// Each lane's registers hold A, then B, then the accumulators. The results replace the first registers.
static void multiply(Thread **lanes) {
    int m = lanes[0]->modifiers[0], k = lanes[0]->modifiers[1], row_blocks = m / 8;
    Type a_type = lanes[0]->modifiers[2], b_type = lanes[0]->modifiers[3];
    int packed = elements_per_register(a_type), k_blocks = k / (4 * packed);
    double a[16][32], b[32][8];
    for (int lane = 0; lane < WARP; lane++) {
        const uint32_t *a_registers = lanes[lane]->registers, *b_registers = a_registers + row_blocks * k_blocks;
        for (int k_block = 0; k_block < k_blocks; k_block++) {
            for (int position = 0; position < packed; position++) {
                int term = (k_block * 4 + lane % 4) * packed + position;
                b[term][lane / 4] = element_of(b_registers[k_block], position, b_type);
                for (int row_block = 0; row_block < row_blocks; row_block++)
                    a[row_block * 8 + lane / 4][term] =
                        element_of(a_registers[k_block * row_blocks + row_block], position, a_type);
            }
        }
    }
    for (int lane = 0; lane < WARP; lane++) {
        uint32_t *registers = lanes[lane]->registers;
        for (int number = 0; number < 2 * row_blocks; number++) {
            int row = number / 2 * 8 + lane / 4, column = lane % 4 * 2 + number % 2;
            uint32_t earlier = registers[(row_blocks + 1) * k_blocks + number];
            double sum = 0;
            for (int term = 0; term < k; term++) sum += a[row][term] * b[term][column];
            registers[number] = a_type >= S8 ? earlier + (int32_t)sum : as_bits(toward_zero(as_float(earlier) + sum));
        }
    }
}

void tw_gpu_multiply(int call, uint32_t *registers, int m, int k, Type a_type, Type b_type) {
    meet(call, multiply, registers, m, k, a_type, b_type);
}

// Each lane's first two registers hold the address of its row.
static void load_matrix(Thread **lanes) {
    int count = lanes[0]->modifiers[0], transposed = lanes[0]->modifiers[1];
    const uint16_t *rows[WARP];
    for (int lane = 0; lane < 8 * count; lane++) {
        __builtin_memcpy(rows + lane, lanes[lane]->registers, sizeof *rows);
        if ((uintptr_t)rows[lane] % 16) fail(MISALIGNED, -1);
        shadow_of((const uint8_t *)rows[lane], 16, -1);
    }
    for (int lane = 0; lane < WARP; lane++) {
        for (int number = 0; number < count; number++) {
            const uint16_t **matrix = rows + 8 * number;
            int group = lane / 4, pair = lane % 4 * 2;
            uint32_t low = transposed ? matrix[pair][group] : matrix[group][pair];
            uint32_t high = transposed ? matrix[pair + 1][group] : matrix[group][pair + 1];
            lanes[lane]->registers[number] = high << 16 | low;
        }
    }
}

void tw_gpu_load_matrix(int call, uint32_t *registers, int count, int transposed) {
    meet(call, load_matrix, registers, count, transposed, 0, 0);
}

// The operands are the mask of the lanes that take part, the value, the distance, and the last lane.
static void shuffle(Thread **lanes) {
    for (int lane = 0; lane < WARP; lane++) {
        uint32_t *registers = lanes[lane]->registers, other = (lane ^ registers[2]) % WARP;
        if (registers[0] != UINT32_MAX) fail(DIVERGED_WARP, -1);
        registers[0] = lanes[other <= registers[3] ? other : lane]->registers[1];
    }
}

void tw_gpu_shuffle(int call, uint32_t *registers) { meet(call, shuffle, registers, 0, 0, 0, 0); }

// Rounds to the nearest TF32 number, with ties away from zero.
uint32_t tw_gpu_round_to_tf32(float number) {
    return number != number ? 0x7FFFE000 : (as_bits(number) + 0x1000) & 0xFFFFE000;
}
