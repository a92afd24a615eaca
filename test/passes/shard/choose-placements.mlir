// RUN: hpc-opt %s --hpc-choose-placements | FileCheck %s --check-prefixes=CHECK,TP
// RUN: hpc-opt %s --hpc-choose-placements=sp | FileCheck %s --check-prefixes=CHECK,SP
// RUN: hpc-opt %s --hpc-choose-placements=shard=c=replicate | FileCheck %s --check-prefix=OVERRIDE
// RUN: not hpc-opt %s --hpc-choose-placements=shard=z*=colwise 2>&1 | FileCheck %s --check-prefix=UNMATCHED

// UNMATCHED: --shard 'z*=colwise' matches no linear layer or embedding; the model's are table, a, b, c

// The block is narrower than the residual stream, and no name gives a hint.
!stream = tensor<1x4x8xf32>
!inner = tensor<1x4x6xf32>
module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  func.func @forward(%ids: tensor<1x4xi64>) -> tensor<1x4x9xf32> {
    // CHECK: %[[TABLE:.*]] = hpc.weight parameter ["table.weight"]
    // CHECK: %[[A:.*]] = hpc.weight parameter ["a.weight"]
    // CHECK: %[[B:.*]] = hpc.weight parameter ["b.weight"]
    // CHECK: %[[C:.*]] = hpc.weight parameter ["c.weight"]
    // OVERRIDE: %[[C:.*]] = hpc.weight parameter ["c.weight"]
    %table = hpc.weight parameter ["table.weight"] [9, 8] : tensor<9x8xf32>
    %a = hpc.weight parameter ["a.weight"] [8, 6] : tensor<8x6xf32>
    %b = hpc.weight parameter ["b.weight"] [6, 8] : tensor<6x8xf32>
    %c = hpc.weight parameter ["c.weight"] [8, 9] : tensor<8x9xf32>
    // CHECK: hpc.constrain %[[TABLE]] <{{\[}}[0], []]>
    %0 = hpc.gather %table, %ids : (tensor<9x8xf32>, tensor<1x4xi64>) -> !stream
    // CHECK: hpc.constrain %[[A]] <{{\[}}[], [0]]>
    %1 = hpc.matmul %0, %a : (!stream, tensor<8x6xf32>) -> !inner
    %2 = hpc.unary tanh %1 : (!inner) -> !inner
    // CHECK: hpc.constrain %[[B]] <{{\[}}[0], []]>
    // CHECK-NEXT: %[[OUT:.*]] = hpc.matmul
    // TP-NEXT: hpc.constrain %[[OUT]] <{{\[}}[], [], []]>
    // SP-NEXT: hpc.constrain %[[OUT]] <{{\[}}[], [0], []]>
    %3 = hpc.matmul %2, %b : (!inner, tensor<6x8xf32>) -> !stream
    %4 = hpc.binary add %0, %3 : (!stream, !stream) -> !stream
    // CHECK: hpc.constrain %[[C]] <{{\[}}[], [0]]>
    // OVERRIDE: hpc.constrain %[[C]] <{{\[}}[], []]>
    %5 = hpc.matmul %4, %c : (!stream, tensor<8x9xf32>) -> tensor<1x4x9xf32>
    return %5 : tensor<1x4x9xf32>
  }
}
