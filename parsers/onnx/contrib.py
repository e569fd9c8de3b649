"""What ONNX Runtime accepts beyond the standard, and the newest versions that it loads."""

from __future__ import annotations

MICROSOFT = "com.microsoft"
NCHWC = "com.microsoft.nchwc"
NHWC = "com.ms.internal.nhwc"

RUNTIME = "ONNX Runtime 1.32"
MAX_IR_VERSION = 14
MAX_OPSETS = {"": 28, "ai.onnx.ml": 5, MICROSOFT: 1, NCHWC: 1, NHWC: 28}
"""Nodes may use these domains without importing them."""

# Experimental operators that the standard dropped in opset 10.
_DROPPED = "Affine Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler ParametricSoftplus Scale ScaledTanh"
# These are in the default domain in every opset, or until the standard takes them over.
_DEFAULT = """
    DisentangledAttention_TRT EfficientNMS_TRT LayerNormalization MeanVarianceNormalization MemcpyFromHost
    MemcpyToHost MultilevelCropAndResize_TRT PyramidROIAlign_TRT SimplifiedLayerNormalization
    ThresholdedRelu
"""
_MICROSOFT = """
    Attention AttnLSTM BeamSearch BiasAdd BiasDropout BiasGelu BiasSoftmax BiasSplitGelu
    BifurcationDetector BitmaskBiasDropout BitmaskDropout BranchwiseRMSNorm CDist CausalConvWithState
    ComplexMul ComplexMulConj ConvStateReplay ConvTransposeWithDynamicPads CropAndResize DecoderAttention
    DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention DequantizeBFP DequantizeLinear
    DequantizeWithOrder DynamicQuantizeLSTM DynamicQuantizeMatMul DynamicSparseAttention
    DynamicTimeWarping EPContext EmbedLayerNormalization EngramGate ExpandDims FastGelu FusedConv
    FusedGemm FusedMatMul FusedMatMulActivation GatedAdd GatedDeltaNet GatedDeltaNetStateReplay
    GatedRMSNorm GatedRelativePositionBias GatherBlockQuantized GatherND GatherPacked Gelu GemmFastGelu
    GemmFloat8 GemmaRotaryEmbedding GreedySearch GridSample GroupNorm GroupQueryAttention
    HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix Inverse Irfft IsAllFinite
    LinearAttention LinearAttentionGate LongformerAttention MRotaryEmbedding Mamba2Verify
    MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight MatMulBnb4 MatMulFpQ4 MatMulInteger16
    MatMulIntegerToFloat MatMulNBits MatMulNBitsMlp MatMulNBitsQLoRA MatMulNBitsQkv MatMulPacked
    MaxpoolWithMask MoE MoEGroupRouter MoEPacked MulInteger MultiHeadAttention MurmurHash3
    NGramHashMapping NGramRepeatBlock NhwcConv NhwcFusedConv NhwcMaxPool PackedAttention
    PackedMultiHeadAttention PackedSparseAttentionIndexer PackedSparseAttentionIndexerMerge Pad
    PagedAttention QAttention QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat
    QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid
    QLinearSoftmax QLinearWhere QMoE QOrderedAttention QOrderedGelu QOrderedLayerNormalization
    QOrderedLongformerAttention QOrderedMatMul QuantizeBFP QuantizeLinear QuantizeWithOrder QuickGelu
    RMSNormRotary Range ReduceSumInteger RelativePositionBias RemovePadding RestorePadding Rfft
    RotaryEmbedding RouterGateUpProj SampleOp Sampling ScaledSiLU SkipGroupNorm SkipLayerNormalization
    SkipSimplifiedLayerNormalization Snpe SparseAttention SparseAttentionIndexer SparsePagedAttention
    SparseToDenseMatMul SpeculativePrefixCommit SwiGLU Tokenizer TorchEmbedding TransposeMatMul Trilu
    UnfoldTensor Unique VarlenCausalConvWithState VarlenNGramHashMapping WhisperBeamSearch
    WordConvEmbedding
"""
_NCHWC = "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"
_NHWC = """
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
    GlobalMaxPool GridSample InstanceNormalization LRN LpPool MaxPool MaxUnpool QLinearAveragePool
    QLinearConv QLinearConvTranspose Resize SpaceToDepth
"""
_SHIPPED = {
    domain: frozenset(names.split())
    for domain, names in {"": _DEFAULT, MICROSOFT: _MICROSOFT, NCHWC: _NCHWC, NHWC: _NHWC}.items()
}

ARGUMENTS = {
    "Attention": "input weights bias mask_index past attention_bias past_sequence_length",
    "BiasGelu": "A B",
    "DequantizeLinear": "x x_scale x_zero_point",
    "DynamicQuantizeLSTM": "X W R B sequence_lens initial_h initial_c P W_scale W_zero_point R_scale "
    "R_zero_point",
    "DynamicQuantizeMatMul": "A B b_scale b_zero_point bias",
    "EmbedLayerNormalization": "input_ids segment_ids word_embedding position_embedding segment_embedding "
    "gamma beta mask position_ids",
    "FastGelu": "X bias",
    "FusedConv": "X W B Z",
    "FusedGemm": "A B C",
    "FusedMatMul": "A B",
    "GatherBlockQuantized": "data indices scales zero_points",
    "GroupNorm": "X gamma beta",
    "GroupQueryAttention": "query key value past_key past_value seqlens_k total_sequence_length cos_cache "
    "sin_cache position_ids attention_bias head_sink k_scale v_scale q_norm_weight "
    "k_norm_weight query_seqlens",
    "LayerNormalization": "X Scale B",
    "MatMulBnb4": "A B absmax",
    "MatMulIntegerToFloat": "A B a_scale b_scale a_zero_point b_zero_point bias",
    "MatMulNBits": "A B scales zero_points g_idx bias",
    "MultiHeadAttention": "query key value bias key_padding_mask attention_bias past_key past_value "
    "past_sequence_length cache_indirection",
    "NhwcConv": "X W B",
    "QAttention": "input weight bias input_scale weight_scale mask_index input_zero_point "
    "weight_zero_point past",
    "QGemm": "A a_scale a_zero_point B b_scale b_zero_point C y_scale y_zero_point",
    "QLinearAdd": "A A_scale A_zero_point B B_scale B_zero_point C_scale C_zero_point",
    "QLinearAveragePool": "X x_scale x_zero_point y_scale y_zero_point",
    "QLinearConv": "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B",
    "QLinearGlobalAveragePool": "X x_scale x_zero_point y_scale y_zero_point",
    "QLinearMul": "A A_scale A_zero_point B B_scale B_zero_point C_scale C_zero_point",
    "QLinearSigmoid": "X X_scale X_zero_point Y_scale Y_zero_point",
    "QuantizeLinear": "x y_scale y_zero_point",
    "RotaryEmbedding": "input position_ids cos_cache sin_cache",
    "SimplifiedLayerNormalization": "X scale",
    "SkipLayerNormalization": "input skip gamma beta bias",
    "SkipSimplifiedLayerNormalization": "input skip gamma bias",
}
"""The input names of the twins that optimisers and quantisers write."""


def is_shipped(domain: str, op: str, opset: int) -> bool:
    return op in _SHIPPED.get(domain, ()) or (not domain and opset < 10 and op in _DROPPED.split())
