#ifndef HPC_INTERFACES_TD
#define HPC_INTERFACES_TD

include "mlir/IR/OpBase.td"

class Hpc_Interface<string name> : OpInterface<name> {
  let cppNamespace = "::hpc";
}

def Shardable : Hpc_Interface<"Shardable"> {
  let description = "An op that can run on shards. Any other runs replicated.";
  let methods = [
    InterfaceMethod<"How the dimensions of operands and result correspond.",
      "::hpc::ShardingRule", "getShardingRule">,
    InterfaceMethod<"Adapts the op to its shard, if new shapes are not enough.",
      "void", "localize",
      (ins "::mlir::OpBuilder &":$builder, "const ::hpc::LocalShard &":$shard),
      "", [{ return; }]>,
  ];
}

def Decomposable : Hpc_Interface<"Decomposable"> {
  let description = "An op that is short for simpler ones.";
  let methods = [
    InterfaceMethod<"Builds those ops.", "::mlir::Value", "decompose",
      (ins "::hpc::TensorBuilder &":$builder)>,
  ];
}

def Differentiable : Hpc_Interface<"Differentiable"> {
  let description = "An op that a gradient can pass through.";
  let methods = [
    InterfaceMethod<"Gives its operands their part of its result's gradient.",
      "void", "differentiate",
      (ins "::hpc::Backward &":$backward, "::mlir::Value":$gradient)>,
  ];
}

def Fusible : Hpc_Interface<"Fusible"> {
  let description = "An op that generated code can compute element by element.";
  let methods = [
    InterfaceMethod<"Builds the code for the result's elements at `indices`.",
      "::mlir::Value", "emitElements",
      (ins "::hpc::ElementEmitter &":$emitter,
           "::llvm::ArrayRef<::hpc::Index>":$indices)>,
  ];
}

def ViewLike : Hpc_Interface<"ViewLike"> {
  let description = "An op that may be another way to address its operand.";
  let methods = [
    InterfaceMethod<"The result's layout, given the operand's, if it has one.",
      "::std::optional<::hpc::Strided>", "getLayout",
      (ins "const ::hpc::Strided &":$source)>,
  ];
}

def StridedReader : Hpc_Interface<"StridedReader"> {
  let description = "An op whose kernel reads more than contiguous tensors.";
  let methods = [
    InterfaceMethod<"Whether it can read an operand in this layout.",
      "bool", "canRead",
      (ins "unsigned":$operand, "const ::hpc::Strided &":$layout)>,
  ];
}

def InPlace : Hpc_Interface<"InPlace"> {
  let description = "An op whose result may take over the memory of `base`.";
  let methods = [
    InterfaceMethod<"That operand, or null. Nothing else may use it.",
      "::mlir::TypedValue<::mlir::RankedTensorType>", "getBase">,
  ];
}

def Mixture : Hpc_Interface<"Mixture"> {
  let description = "Either pass of a mixture of experts; see `hpc.moe`.";
  defvar Tensor = "::mlir::TypedValue<::mlir::RankedTensorType>";
  let methods = [
    InterfaceMethod<"The tokens.", Tensor, "getInput">,
    InterfaceMethod<"The expert of each slot.", Tensor, "getIds">,
    InterfaceMethod<"The weight of each slot.", Tensor, "getWeights">,
    InterfaceMethod<"Their parameters.", "::mlir::OperandRange", "getExperts">,
    InterfaceMethod<"What passes between the two, or null.", Tensor, "getKept">,
    InterfaceMethod<"", "::hpc::ExpertLayout", "getLayout">,
    InterfaceMethod<"", "::hpc::GateColumns", "getColumns">,
    InterfaceMethod<"Those of the exchange.",
      "::std::optional<::llvm::ArrayRef<int64_t>>", "getAxes">,
  ];
}

// Each element of the result depends on the same element of the operands.
def Pointwise : NativeOpTrait<"Pointwise"> {
  let cppNamespace = "::hpc";
}

#endif
