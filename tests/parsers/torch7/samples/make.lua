-- Writes layers.t7 and layers.json with Torch7, nn and nngraph: `th make.lua`, in this folder.
-- The JSON holds each module's input shape and the shape that its forward pass gave.
require 'nn'
require 'nngraph'
torch.setdefaulttensortype('torch.FloatTensor')
torch.manualSeed(1)

local function fill(container, ...)
   for _, module in ipairs({...}) do container:add(module) end
   return container
end
local function chain(...) return fill(nn.Sequential(), ...) end
local function fork(...) return fill(nn.ConcatTable(), ...) end
local function conv(i, o, k) return nn.SpatialConvolution(i, o, k, k) end
local function twice(module) return chain(fork(nn.Identity(), nn.Tanh()), module) end

local function split_graph()
   local x = nn.Identity()()
   local left, right = fork(nn.Linear(4, 3), nn.Linear(4, 2))(x):split(2)
   return nn.gModule({x}, {nn.JoinTable(1, 1)({nn.Tanh()(left), right})})
end

local image, images, volumes, rows, frames = {2, 7, 6}, {3, 2, 7, 6}, {1, 2, 4, 7, 6}, {3, 4}, {2, 7, 4}
local cases = {
   convolution = {images, nn.SpatialConvolution(2, 3, 3, 2, 2, 1, 1, 0)},
   convolution_single = {image, nn.SpatialConvolutionMM(2, 3, 3, 2, 1, 2)},
   convolution_overhang = {{2, 2, 2}, nn.SpatialConvolution(2, 1, 3, 3, 2, 2)},
   dilated = {images, nn.SpatialDilatedConvolution(2, 3, 2, 3, 1, 1, 0, 1, 2, 3)},
   full = {images, nn.SpatialFullConvolution(2, 3, 3, 2, 2, 2, 1, 0, 1, 0)},
   depthwise = {images, nn.SpatialDepthWiseConvolution(2, 2, 3, 2)},
   mapped = {image, nn.SpatialConvolutionMap(nn.tables.full(2, 3), 3, 2)},
   unshared = {{2, 3, 3}, nn.SpatialConvolutionLocal(2, 1, 3, 3, 2, 2)},
   subsampling = {images, nn.SpatialSubSampling(2, 2, 2, 2, 2)},
   volumetric = {volumes, nn.VolumetricConvolution(2, 3, 2, 3, 1, 2, 1, 2, 1, 0, 0)},
   volumetric_full = {volumes, nn.VolumetricFullConvolution(2, 3, 2, 1, 2, 2, 1, 2)},
   volumetric_pooling = {volumes, nn.VolumetricMaxPooling(3, 2, 2, 2, 2, 2):ceil()},
   temporal = {frames, chain(nn.TemporalConvolution(4, 5, 3, 1), nn.TemporalMaxPooling(2))},
   pooling_floor = {images, nn.SpatialAveragePooling(3, 2, 2, 2)},
   pooling_ceil = {images, nn.SpatialMaxPooling(3, 2, 2, 2):ceil()},
   pooling_ceil_padded = {images, nn.SpatialMaxPooling(2, 2, 2, 2, 1, 1):ceil()},
   pooling_adaptive = {image, nn.SpatialAdaptiveMaxPooling(2, 3)},
   pooling_lp = {image, nn.SpatialLPPooling(2, 2, 2, 2)},
   padding = {images, chain(nn.SpatialZeroPadding(1, -2, 0, 3), nn.Padding(1, -3, 3))},
   upsampling = {image, chain(nn.SpatialUpSamplingNearest(2), nn.SpatialUpSamplingBilinear(2))},
   pixel_shuffle = {{1, 8, 2, 3}, nn.PixelShuffle(2)},
   batch_norm = {images, chain(nn.SpatialBatchNormalization(2), nn.PReLU(2))},
   batch_norm_single = {image, nn.SpatialBatchNormalization(2, nil, nil, false)},
   contrastive = {image, nn.SpatialContrastiveNormalization(2, torch.ones(3))},
   lookup = {rows, nn.LookupTable(5, 2)},
   weight_norm = {rows, chain(nn.WeightNorm(nn.Linear(4, 5)), nn.LinearWeightNorm(5, 2))},
   maxout = {rows, nn.Maxout(4, 3, 2)},
   layer_norm = {rows, nn.LayerNormalization(4)},
   crelu = {images, nn.CReLU(3)},
   bottle = {frames, nn.Bottle(nn.Linear(4, 3))},
   euclidean = {rows, chain(nn.Euclidean(4, 3), nn.Cosine(3, 2))},
   broadcast = {images, chain(nn.CMul(1, 2, 1, 1), nn.CAdd(84), nn.Add(1, true))},
   view_spare = {images, nn.View(42)},
   view_exact = {{1, 2, 3}, nn.View(6)},
   view_per_sample = {{1, 2, 3}, nn.View(-1):setNumInputDims(2)},
   reshape_single = {{2, 3}, nn.Reshape(6)},
   reshape_batch_of_one = {{1, 2, 3}, nn.Reshape(6)},
   reshape_forced = {{2, 3}, nn.Reshape(3, 1, true)},
   slices = {images, chain(nn.Transpose({2, 4}), nn.Narrow(3, 2, -2), nn.Select(-1, 1))},
   singletons = {{1, 3, 1}, chain(nn.Squeeze(nil, 2), nn.Unsqueeze(1, 1), nn.Replicate(5, 2, 2))},
   reductions = {images, chain(nn.Sum(1, 3, false, false), nn.Mean(-1), nn.Max(1))},
   concat = {images, fill(nn.Concat(2), conv(2, 3, 1), conv(2, 1, 1))},
   depth_concat = {image, fill(nn.DepthConcat(1), conv(2, 3, 3), conv(2, 1, 1))},
   parallel = {{2, 4}, fill(nn.Parallel(1, 1), nn.Linear(4, 3), nn.Linear(4, 2))},
   parallel_table = {rows, twice(chain(fill(nn.ParallelTable(), nn.Linear(4, 3), nn.Abs()), nn.JoinTable(-1)))},
   map_table = {rows, twice(chain(nn.MapTable(nn.Linear(4, 2)), nn.CMulTable()))},
   split_table = {frames, chain(nn.SplitTable(2), nn.NarrowTable(2, 3), nn.JoinTable(2))},
   flatten_table = {rows, chain(fork(nn.Abs(), twice(nn.Identity())), nn.FlattenTable(), nn.SelectTable(-1))},
   matrix_product = {frames, twice(nn.MM(true, false))},
   matrix_vector = {rows, chain(fork(nn.Identity(), nn.Sum(1)), nn.MV())},
   bilinear = {rows, twice(nn.Bilinear(4, 4, 2))},
   dot_product = {rows, twice(nn.DotProduct())},
   graph = {rows, split_graph()},
}

local modules, lines = {}, {}
for name, case in pairs(cases) do
   local input, module = case[1], case[2]
   module:evaluate()
   local output = module:clone():forward(torch.ones(torch.LongStorage(input))):size():totable()
   modules[name] = module
   table.insert(lines, string.format(' "%s": [[%s], [%s]]', name, table.concat(input, ', '), table.concat(output, ', ')))
end
table.sort(lines)
torch.save('layers.t7', modules)
local file = io.open('layers.json', 'w')
file:write('{\n', table.concat(lines, ',\n'), '\n}\n')
file:close()
