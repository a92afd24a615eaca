#ifndef HPC_PASSES_TD
#define HPC_PASSES_TD

include "mlir/Pass/PassBase.td"

class FunctionPass<string name> : Pass<name, "::mlir::func::FuncOp">;
class ModulePass<string name> : Pass<name, "::mlir::ModuleOp">;

//===----------------------------------------------------------------------===//
// simplify/
//===----------------------------------------------------------------------===//

def VerifyProgram : ModulePass<"hpc-verify-program"> {
  let summary = "Checks that a module is a single-device program";
  let description = [{
    What an importer makes and the other passes take: functions of one block,
    with named arguments and results, made of hpc ops that are not yet placed.
  }];
}

def SinkReshapes : FunctionPass<"hpc-sink-reshapes"> {
  let summary = "Undoes the merging of leading dimensions around matmuls";
  let description = [{
    Models flatten batch and sequence, or batch and heads, to call `addmm` or
    `bmm`. A merged dimension hides its minor part from sharding, so the merge
    moves down until it meets the reshape that undoes it.

    ```
    reshape(matmul(reshape(x), w) + bias)  ->  matmul(x, w) + bias
    ```
  }];
}

def RaiseAttention : FunctionPass<"hpc-raise-attention"> {
  let summary = "Turns matmul, mask, softmax, matmul into hpc.attention";
  let description = [{
    Scales, added masks, masked fills and casts may stand between the first
    matmul and the softmax, in any order. Attention whose scores or weights
    have another user stays as it is, and so does one that mixes an added mask
    with a fill above -1e30, which no added mask can stand for.
  }];
}

def SimplifyAttention : FunctionPass<"hpc-simplify-attention"> {
  let summary = "Finds grouped heads and causal masks";
  let description = [{
    Key-value heads that the model repeats are read once. A mask loses its
    broadcasts; a constant one that is causal, or hides nothing, goes.
  }];
}

def Decompose : FunctionPass<"hpc-decompose"> {
  let summary = "Expands the ops that are short for simpler ones";
}

//===----------------------------------------------------------------------===//
// shard/
//===----------------------------------------------------------------------===//

def SplitProjections : FunctionPass<"hpc-split-projections"> {
  let summary = "Splits a fused projection into its logical parts";
  let description = [{
    Each part reads a window of the weight, so it shards by itself. A weight
    that the model slices up becomes windows too.

    ```
    y = matmul(x, w); slice(y, 0, 16); slice(y, 16, 8)
      ->  matmul(x, w[:, 0:16]); matmul(x, w[:, 16:24])
    ```
  }];
}

def FormMesh : ModulePass<"hpc-form-mesh"> {
  let summary = "Lays the ranks out as a mesh that fits the model's heads";
  let description = [{
    With fewer key-value heads than ranks, the ranks form two axes: `tp` splits
    the key-value heads, and `tp_minor` the query heads that share one. Where
    the two counts do not nest, the heads are repeated until they divide.
  }];
  let options = [Option<"tp", "tp", "int64_t", "1", "Tensor-parallel ranks">];
}

def ChoosePlacements : ModulePass<"hpc-choose-placements"> {
  let summary = "Finds column- and row-parallel layers in the dataflow";
  let description = [{
    A projection is row-parallel if a split of its input features can be
    followed back to other projections, which are then column-parallel. Last
    projections and token embeddings are split by vocabulary. The choices
    become `hpc.constrain` ops around these layers.
  }];
  let options = [
    Option<"sp", "sp", "bool", "false", "Split the sequence between layers">,
    ListOption<"shard", "shard", "std::string",
               "GLOB=colwise, GLOB=rowwise or GLOB=replicate">,
  ];
}

def Propagate : FunctionPass<"hpc-propagate"> {
  let summary = "Gives every value a placement";
  let description = [{
    Forwards, each op takes the splits that its operands have, as far as its
    sharding rule allows. Backwards, an op whose users all want the same part
    computes only that part; so splits reach the weights. Wherever a value is
    not as its user needs it, an `hpc.reshard` appears.
  }];
}

//===----------------------------------------------------------------------===//
// partition/
//===----------------------------------------------------------------------===//

def Partition : FunctionPass<"hpc-partition"> {
  let summary = "Makes the program of one rank";
  let description = [{
    Shapes become local, each `hpc.reshard` becomes collectives and local
    slices, and padding is masked wherever a reduction would see it.
  }];
}

//===----------------------------------------------------------------------===//
// fuse/, generate/, memory/
//===----------------------------------------------------------------------===//

def Fuse : FunctionPass<"hpc-fuse"> {
  let summary = "Groups element-wise and row-wise ops into kernels";
  let description = [{
    A value is stored if a library kernel needs it, if it is a reduction, or if
    it would be computed more than once. All else is computed where it is used.
    Stored values that depend on each other row by row share an `hpc.fused`.
  }];
}

def Generate : ModulePass<"hpc-generate"> {
  let summary = "Writes vector loops for each hpc.fused";
  let description = [{
    The functions go into the nested module `@kernels`. Equal groups, such as
    those of repeated layers, share one.
  }];
  let options = [Option<"lanes", "lanes", "int64_t", "16",
                        "Elements in one iteration of an inner loop">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

def ApproximateMath : ModulePass<"hpc-approximate-math"> {
  let summary = "Expands exp and its kin into polynomials, which vectorise";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::vector::VectorDialect"];
}

def Bufferize : FunctionPass<"hpc-bufferize"> {
  let summary = "Turns values into buffers and views, and ops into calls";
  let dependentDialects = ["::hpc::exec::ExecDialect"];
}

def PlanMemory : FunctionPass<"hpc-plan-memory"> {
  let summary = "Gives every buffer an offset in one arena";
  let description = [{
    Buffers whose lives do not overlap share memory. Inputs live for the whole
    step, so that it can be repeated.
  }];
}

#endif
