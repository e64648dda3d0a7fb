// Compiled once per instruction set, with its flags, UNFLICKER_ISA and UNFLICKER_ISA_NAME.
#include "kernels/attention.h"
#include "kernels/linear.h"
#include "kernels/quantize.h"
#include "kernels/rowwise.h"
#include "kernels/screening.h"
#include "kernels/sparse.h"

namespace unflicker::instruction_sets {

extern const Kernels UNFLICKER_ISA = {
    UNFLICKER_ISA_NAME,
    kLanes,
    kPanel,
    kWeightZero,
    quantize,
    list_nonzeros,
    linear<Fp32Tile, 4>,
    linear<Int8Tile, 1>,
    linear_sparse,
    multiply_columns,
    find_threshold,
    select_at_least,
    normalize,
    activate,
    ssru,
    pack_16bit,
    attend,
    compute_partial_softmax,
    exponentiate,
};

}  // namespace unflicker::instruction_sets
