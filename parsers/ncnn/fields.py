"""The settings of every layer type: ids, names, defaults and enumerations.

A field is written `id:name=default@enumeration`. The default also gives the type: an integer (0 if it is left
out), a float, the name of an earlier field, or one of `ints`, `floats` and `text`, which start empty.
A `!` before the id means that the runtime refuses a value outside the enumeration, or, with none, below 1.
"""

ENUMERATIONS: dict[str, str] = {
    "activation": "none, ReLU, LeakyReLU, Clip, Sigmoid, Mish, HardSwish",
    "binary": "add, sub, mul, div, max, min, pow, rsub, rdiv, rpow, atan2, ratan2, fmod, rfmod, logaddexp, "
    "floor_divide, rfloor_divide, remainder, rremainder",
    "unary": "abs, neg, floor, ceil, square, sqrt, rsqrt, exp, log, sin, cos, tan, asin, acos, atan, "
    "reciprocal, tanh, log10, round, trunc, sign, expm1, sinh, asinh, cosh, acosh, atanh, log1p",
    "reduction": "sum, asum, sumsq, mean, max, min, prod, l1, l2, logsum, logsumexp",
    "eltwise": "product, sum, max",
    "pooling": "max, average",
    "pad_mode": "full, valid, same upper, same lower",
    "border": "constant, replicate, reflect",
    "resize": "none, nearest, bilinear, bicubic",
    "direction": "forward, reverse, bidirectional",
    "element": "auto, float32, float16, int8, bfloat16",
    "region": "across channels, within channel",
    "eps_mode": "caffe, pytorch, tensorflow",
    "blocks": "channel first, block first",
    "roi_align": "original, detectron2",
    "window": "ones, hann, hamming",
    "spectrum": "complex, magnitude, power",
    "signal": "complex, real, imaginary",
    "fft_norm": "none, by n_fft, by window energy",
    "sampling": "bilinear, nearest, bicubic",
    "outside": "zeros, border, reflection",
    "broadcast": "none, scalar, M, M by 1, M by N, N",
    "load_type": "tagged, float32, , int8, 4-bit, , 6-bit, , 8-bit",
    "order": "whdc, hwdc, wdhc, dwhc, hdwc, dhwc, whcd, hwcd, wchd, cwhd, hcwd, chwd, "
    "wdch, dwch, wcdh, cwdh, dcwh, cdwh, hdcw, dhcw, hcdw, chdw, dchw, cdhw",
}
FIRST_VALUE = {"sampling": 1, "outside": 1, "broadcast": -1}
"""The enumerations that do not start at 0."""

_FLOAT_MAX = "3.4028235e38"
_ACTIVATION = "!9:activation_type@activation 10:activation_params=floats"
_WINDOW_1D = "1:kernel_w !2:dilation_w=1 !3:stride_w=1 4:pad_left 15:pad_right=pad_left"
_WINDOW_2D = (
    f"{_WINDOW_1D} 11:kernel_h=kernel_w !12:dilation_h=dilation_w !13:stride_h=stride_w "
    "14:pad_top=pad_left 16:pad_bottom=pad_top"
)
_WINDOW_3D = (
    f"{_WINDOW_2D} 21:kernel_d=kernel_w !22:dilation_d=dilation_w !23:stride_d=stride_w "
    "24:pad_front=pad_left 17:pad_behind=pad_front"
)
_KERNELS = f"5:bias_term 6:weight_data_size {_ACTIVATION}"
_CONVOLUTIONS = {
    "Convolution{}1D": f"{_WINDOW_1D} 18:pad_value=0.0 19:dynamic_weight",
    "Convolution{}": f"{_WINDOW_2D} 18:pad_value=0.0 8:int8_scale_term 19:dynamic_weight",
    "Convolution{}3D": f"{_WINDOW_3D} 18:pad_value=0.0",
    "Deconvolution{}1D": f"{_WINDOW_1D} 18:output_pad_right 20:output_w 28:dynamic_weight",
    "Deconvolution{}": f"{_WINDOW_2D} 18:output_pad_right 19:output_pad_bottom=output_pad_right "
    "20:output_w 21:output_h=output_w 28:dynamic_weight",
    "Deconvolution{}3D": f"{_WINDOW_3D} 18:output_pad_right 19:output_pad_bottom=output_pad_right "
    "20:output_pad_behind=output_pad_right 25:output_w 26:output_h=output_w 27:output_d=output_w",
}
_POOLING_1D = (
    "!0:pooling_type@pooling 1:kernel_w 2:stride_w=1 3:pad_left 14:pad_right=pad_left 4:global_pooling "
    "5:pad_mode@pad_mode 6:avgpool_count_include_pad 7:adaptive_pooling 8:out_w"
)
_POOLING_2D = (
    f"{_POOLING_1D} 11:kernel_h=kernel_w 12:stride_h=stride_w 13:pad_top=pad_left 15:pad_bottom=pad_top "
    "18:out_h=out_w"
)
_RECURRENT = "0:num_output 1:weight_data_size 2:direction@direction 8:int8_scale_term"
_FOURIER = (
    "!0:n_fft !2:hoplen=quarter_n_fft !3:winlen=n_fft !4:window_type@window 5:center=1 !7:normalized@fft_norm"
)
_YOLO = "!0:num_class=20 !1:num_box=5 2:confidence_threshold=0.01 3:nms_threshold=0.45 4:biases=floats"
_OFFSETS = "0:woffset 1:hoffset 13:doffset 2:coffset"

FIELDS: dict[str, str] = {
    **{name.format(""): f"0:num_output {own} {_KERNELS}" for name, own in _CONVOLUTIONS.items()},
    **{
        name.format("DepthWise"): f"0:num_output {own} 7:group=1 {_KERNELS}"
        for name, own in _CONVOLUTIONS.items()
    },
    "ArgMax": "0:out_max_val 1:topk=1",
    "BatchNorm": "0:channels 1:eps=0.0",
    "Bias": "0:bias_data_size",
    "BinaryOp": "!0:op_type@binary 1:with_scalar 2:b=0.0",
    "Cast": "0:type_from@element 1:type_to@element",
    "CELU": "0:alpha=1.0",
    "Clip": f"0:min=-{_FLOAT_MAX} 1:max={_FLOAT_MAX}",
    "Concat": "0:axis",
    "CopyTo": f"{_OFFSETS} 9:starts=ints 11:axes=ints",
    "Crop": f"{_OFFSETS} 3:outw 4:outh 14:outd 5:outc 6:woffset2 7:hoffset2 15:doffset2 8:coffset2 "
    "9:starts=ints 10:ends=ints 11:axes=ints 19:starts_expr=text 20:ends_expr=text 21:axes_expr=text",
    "CumulativeSum": "0:axis",
    "DeformableConv2D": f"0:num_output {_WINDOW_2D} {_KERNELS}",
    "Dequantize": "0:scale_data_size=1 1:bias_data_size",
    "DetectionOutput": "0:num_class 1:nms_threshold=0.05 2:nms_top_k=300 3:keep_top_k=100 "
    "4:confidence_threshold=0.5 5:variance_x=0.1 6:variance_y=0.1 7:variance_w=0.2 8:variance_h=0.2",
    "Diag": "0:diagonal",
    "Dropout": "0:scale=1.0",
    "Einsum": "0:equation=ints",
    "Eltwise": "!0:op_type@eltwise 1:coeffs=floats",
    "ELU": "0:alpha=0.1",
    "Embed": "0:num_output 1:input_dim 2:bias_term 3:weight_data_size 18:int8_scale_term",
    "Exp": "0:base=-1.0 1:scale=1.0 2:shift=0.0",
    "ExpandDims": "3:axes=ints",
    "Flip": "0:axes=ints",
    "Fold": f"{_WINDOW_2D} 20:output_w 21:output_h=output_w",
    "GELU": "0:fast_gelu",
    "Gemm": "0:alpha=1.0 1:beta=1.0 2:transA 3:transB 4:constantA 5:constantB 6:constantC 7:constantM "
    "8:constantN 9:constantK 10:constant_broadcast_type_C@broadcast 11:output_N1M 12:output_elempack "
    "13:output_elemtype@element 14:output_transpose 18:quantize_term 20:constant_TILE_M 21:constant_TILE_N "
    "22:constant_TILE_K",
    "GLU": "0:axis",
    "GridSample": "!0:sample_type=1@sampling !1:padding_mode=1@outside 2:align_corner 3:permute_fusion",
    "GroupNorm": "0:group=1 1:channels 2:eps=0.001 3:affine=1",
    "GRU": _RECURRENT,
    "HardSigmoid": "0:alpha=0.2 1:beta=0.5",
    "HardSwish": "0:alpha=0.2 1:beta=0.5",
    "InnerProduct": f"0:num_output 1:bias_term 2:weight_data_size 8:int8_scale_term {_ACTIVATION}",
    "Input": "0:w 1:h 11:d 2:c",
    "InstanceNorm": "0:channels 1:eps=0.001 2:affine=1",
    "Interp": "!0:resize_type@resize 1:height_scale=1.0 2:width_scale=1.0 3:output_height 4:output_width "
    "5:dynamic_target_size 6:align_corner 9:size_expr=text",
    "InverseSpectrogram": f"{_FOURIER} !1:returns@signal",
    "LayerNorm": "0:affine_size 1:eps=0.001 2:affine=1",
    "Log": "0:base=-1.0 1:scale=1.0 2:shift=0.0",
    "LRN": "!0:region_type@region 1:local_size=5 2:alpha=1.0 3:beta=0.75 4:bias=1.0",
    "LSTM": f"{_RECURRENT} 3:hidden_size=num_output",
    "MatMul": "0:transB",
    "MemoryData": "0:w 1:h 11:d 2:c 21:load_type=1@load_type",
    "MultiHeadAttention": "0:embed_dim 1:num_heads=1 2:weight_data_size 3:kdim=embed_dim 4:vdim=embed_dim "
    "5:attn_mask 6:scale=head_scale 7:kv_cache 18:quantize_term",
    "MVN": "0:normalize_variance 1:across_channels 2:eps=0.0001",
    "Normalize": "0:across_spatial 4:across_channel=1 1:channel_shared 2:eps=0.0001 9:eps_mode@eps_mode "
    "3:scale_data_size",
    "Packing": "!0:out_elempack=1 1:use_padding 2:cast_type_from@element 3:cast_type_to@element",
    "Padding": "0:top 1:bottom 2:left 3:right 7:front 8:behind !4:type@border 5:value=0.0 "
    "6:per_channel_pad_data_size",
    "Permute": "!0:order_type@order",
    "PixelShuffle": "!0:upscale_factor=1 !1:mode@blocks",
    "Pooling": _POOLING_2D,
    "Pooling1D": _POOLING_1D,
    "Pooling3D": f"{_POOLING_2D} 21:kernel_d=kernel_w 22:stride_d=stride_w 23:pad_front=pad_left "
    "16:pad_behind=pad_front 28:out_d=out_w",
    "Power": "0:power=1.0 1:scale=1.0 2:shift=0.0",
    "PReLU": "0:num_slope",
    "PriorBox": "0:min_sizes=floats 1:max_sizes=floats 2:aspect_ratios=floats 3:variance_x=0.1 "
    "4:variance_y=0.1 5:variance_w=0.2 6:variance_h=0.2 7:flip=1 8:clip 9:image_width 10:image_height "
    "11:step_width=-233.0 12:step_height=-233.0 13:offset=0.0 14:step_mmdetection 15:center_mmdetection",
    "Proposal": "0:feat_stride=16 1:base_size=16 2:pre_nms_topN=6000 3:after_nms_topN=300 4:nms_thresh=0.7 "
    "5:min_size=16",
    "PSROIPooling": "0:pooled_width=7 1:pooled_height=7 2:spatial_scale=0.0625 3:output_dim",
    "Quantize": "0:scale_data_size=1",
    "Reduction": "!0:operation@reduction 1:reduce_all=1 2:coeff=1.0 3:axes=ints 4:keepdims 5:fixbug0",
    "ReLU": "0:slope=0.0",
    "Reorg": "!0:stride=1 !1:mode@blocks",
    "Requantize": "0:scale_in_data_size=1 1:scale_out_data_size=1 2:bias_data_size "
    "!3:activation_type@activation 4:activation_params=floats",
    "Reshape": "0:w=-233 1:h=-233 11:d=-233 2:c=-233 6:shape_expr=text 12:input_batch_axis=233 "
    "13:output_batch_axis=233",
    "RMSNorm": "0:affine_size 1:eps=0.001 2:affine=1",
    "RNN": _RECURRENT,
    "ROIAlign": "!0:pooled_width !1:pooled_height 2:spatial_scale=1.0 3:sampling_ratio 4:aligned "
    "!5:version@roi_align",
    "ROIPooling": "0:pooled_width 1:pooled_height 2:spatial_scale=1.0",
    "RotaryEmbed": "0:interleaved",
    "Scale": "0:scale_data_size 1:bias_term",
    "SDPA": "5:attn_mask 6:scale=0.0 7:kv_cache 18:int8_scale_term",
    "SELU": "0:alpha=1.67326324 1:lambda=1.050700987",
    "Shrink": "0:bias=0.0 1:lambd=0.5",
    "ShuffleChannel": "!0:group=1 1:reverse",
    "Slice": "0:slices=ints 1:axis 2:indices=ints",
    "Softmax": "0:axis 1:fixbug0",
    "Spectrogram": f"{_FOURIER} !1:power@spectrum 6:pad_type=2@border 8:onesided=1",
    "SPP": "!0:pooling_type@pooling !1:pyramid_height=1",
    "Squeeze": "0:squeeze_w 1:squeeze_h 11:squeeze_d 2:squeeze_c 3:axes=ints",
    "StatisticsPooling": "0:include_stddev",
    "Threshold": "0:threshold=0.0",
    "Tile": "0:axis 1:tiles=1 2:repeats=ints",
    "UnaryOp": "!0:op_type@unary",
    "Unfold": f"{_WINDOW_2D} 18:pad_value=0.0",
    "YoloDetectionOutput": _YOLO,
    "Yolov3DetectionOutput": f"{_YOLO} 5:mask=floats 6:anchors_scale=floats",
}
