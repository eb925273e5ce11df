#include "ops/core/effects.h"

#include <algorithm>
#include <unordered_map>

#include "ops/core/table.h"

namespace xlalite::ops {
namespace {

struct EffectsRow {
  int effects;
  std::string_view ops;  // With one space between two.
};

// clang-format off
constexpr EffectsRow kEffectsRows[] = {
    // Compiled ops that reject a value: an index, an integer divisor, a matrix or a claim.
    {kRejectsValues,
     "Assert Bincount CheckNumerics CheckNumericsV2 CropAndResize DenseBincount Div DynamicStitch FloorDiv "
     "FloorMod Gather GatherNd GatherV2 InvertPermutation MatrixInverse MatrixSolve MatrixSolveLs Mod "
     "OptionalGetValue Pow QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 ResourceGather "
     "ResourceGatherNd ResourceScatterAdd ResourceScatterDiv ResourceScatterMax ResourceScatterMin "
     "ResourceScatterMul ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub "
     "ResourceScatterNdUpdate ResourceScatterSub ResourceScatterUpdate ResourceSparseApplyAdadelta "
     "ResourceSparseApplyAdagrad ResourceSparseApplyAdagradDA ResourceSparseApplyAdagradV2 "
     "ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl ResourceSparseApplyFtrlV2 "
     "ResourceSparseApplyKerasMomentum ResourceSparseApplyMomentum ResourceSparseApplyProximalAdagrad "
     "ResourceSparseApplyProximalGradientDescent ResourceSparseApplyRMSProp ReverseSequence ScatterNd SegmentMean "
     "SegmentSum SparseSegmentMean SparseSegmentMeanGrad SparseSegmentMeanWithNumSegments SparseSegmentSqrtN "
     "SparseSegmentSqrtNGrad SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumGrad "
     "SparseSegmentSumWithNumSegments SparseSoftmaxCrossEntropyWithLogits TensorListGather TensorListGetItem "
     "TensorListPopBack TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem TensorListStack "
     "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate TruncateDiv "
     "TruncateMod UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum"},
    // Compiled ops whose kernels in TensorFlow give a part of their operand, or all, with no copy if they can.
    {kMayShareInput,
     "Bitcast Slice Split SplitV StridedSlice Unpack"},
    {kPicks,
     "ApproxTopK ArgMax ArgMin InTopK InTopKV2 RandomIndexShuffle StatelessMultinomial "
     "StatelessParameterizedTruncatedNormal StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3 "
     "StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomNormal StatelessRandomNormalV2 "
     "StatelessRandomPoisson StatelessRandomUniform StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 "
     "StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessRandomUniformV2 "
     "StatelessSampleDistortedBoundingBox StatelessShuffle StatelessTruncatedNormal StatelessTruncatedNormalV2 "
     "TopK TopKV2"},
    // Loops, branches and calls whose functions we do not see.
    {kRejectsValues | kKeepsState | kReadsVariables | kWritesVariables | kMayBlock | kNeedsExecutor,
     "Case If StatefulPartitionedCall While"},
    {kRejectsValues | kNeedsExecutor,
     "PartitionedCall StatelessCase StatelessIf StatelessWhile"},
    // The parts of a graph.
    {kNeedsExecutor,
     "ControlTrigger Copy CopyHost DebugGradientIdentity DebugGradientRefIdentity DeviceIndex FakeParam LoopCond "
     "Placeholder PlaceholderV2 _Arg _ArrayToList _DeviceArg _DeviceRetval _FusedBatchNormGradEx _HostCast "
     "_ListToArray _Retval _SwitchN _TensorToHashBucketFast"},
    {kNeedsExecutor | kMayShareInput,
     "Enter Exit Merge NextIteration RefEnter RefExit RefIdentity RefMerge RefNextIteration RefSelect RefSwitch "
     "Switch"},
    // Ops that make a variable or a table, and the arrays and stacks that belong to one step.
    {kKeepsState | kNeedsExecutor,
     "AnonymousHashTable AnonymousMutableDenseHashTable AnonymousMutableHashTable "
     "AnonymousMutableHashTableOfTensors DestroyTemporaryVariable HashTable HashTableV2 IsVariableInitialized "
     "MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable MutableHashTableOfTensors "
     "MutableHashTableOfTensorsV2 MutableHashTableV2 Stack StackClose StackCloseV2 StackPop StackPopV2 StackPush "
     "StackPushV2 StackV2 TemporaryVariable TensorArray TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3 "
     "TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3 TensorArrayGather TensorArrayGatherV2 "
     "TensorArrayGatherV3 TensorArrayGrad TensorArrayGradV2 TensorArrayGradV3 TensorArrayGradWithShape "
     "TensorArrayPack TensorArrayRead TensorArrayReadV2 TensorArrayReadV3 TensorArrayScatter TensorArrayScatterV2 "
     "TensorArrayScatterV3 TensorArraySize TensorArraySizeV2 TensorArraySizeV3 TensorArraySplit TensorArraySplitV2 "
     "TensorArraySplitV3 TensorArrayUnpack TensorArrayV2 TensorArrayV3 TensorArrayWrite TensorArrayWriteV2 "
     "TensorArrayWriteV3 VarHandleOp Variable VariableV2 _VarHandlesOp"},
    // Ops on variables that are not compiled.
    {kKeepsState | kReadsVariables,
     "VarIsInitializedOp _ReadVariablesOp"},
    {kKeepsState | kReadsVariables | kWritesVariables,
     "DisableCopyOnRead RngReadAndSkip RngSkip"},
    {kKeepsState | kReadsVariables | kWritesVariables | kPicks,
     "StatefulRandomBinomial StatefulStandardNormal StatefulStandardNormalV2 StatefulTruncatedNormal "
     "StatefulUniform StatefulUniformFullInt StatefulUniformInt"},
    {kRejectsValues | kKeepsState | kReadsVariables | kWritesVariables,
     "DestroyResourceOp ResourceCountUpTo"},
    {kKeepsState | kWritesVariables | kNeedsExecutor,
     "ApplyAdaMax ApplyAdadelta ApplyAdagrad ApplyAdagradDA ApplyAdagradV2 ApplyAdam ApplyAddSign "
     "ApplyCenteredRMSProp ApplyFtrl ApplyFtrlV2 ApplyGradientDescent ApplyMomentum ApplyPowerSign "
     "ApplyProximalAdagrad ApplyProximalGradientDescent ApplyRMSProp Assign AssignAdd AssignSub"},
    {kRejectsValues | kKeepsState | kWritesVariables | kNeedsExecutor,
     "CountUpTo ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul ScatterNdAdd ScatterNdMax ScatterNdMin "
     "ScatterNdSub ScatterNdUpdate ScatterSub ScatterUpdate SparseApplyAdadelta SparseApplyAdagrad "
     "SparseApplyAdagradDA SparseApplyAdagradV2 SparseApplyCenteredRMSProp SparseApplyFtrl SparseApplyFtrlV2 "
     "SparseApplyMomentum SparseApplyProximalAdagrad SparseApplyProximalGradientDescent SparseApplyRMSProp "
     "StridedSliceAssign"},
    // Ops that write to an operand, whoever else reads it.
    {kRejectsValues | kWritesInput | kMayShareInput | kNeedsExecutor,
     "InplaceAdd InplaceSub InplaceUpdate _ParallelConcatUpdate"},
    // Random ops. Fractional pooling is one, although TensorFlow does not call it stateful.
    {kKeepsState | kPicks,
     "AllCandidateSampler FixedUnigramCandidateSampler FractionalAvgPool FractionalMaxPool "
     "LearnedUnigramCandidateSampler LogUniformCandidateSampler Multinomial NonDeterministicInts "
     "ParameterizedTruncatedNormal RandomCrop RandomGamma RandomPoisson RandomPoissonV2 RandomShuffle "
     "RandomStandardNormal RandomUniform RandomUniformInt SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 "
     "ThreadUnsafeUnigramCandidateSampler TruncatedNormal UniformCandidateSampler _XlaliteRandomStream"},
    // Ops whose results follow from more than their operands.
    {kKeepsState,
     "DeepCopy LookupTableExport LookupTableExportV2 LookupTableFind LookupTableFindV2 LookupTableSize "
     "LookupTableSizeV2 Timestamp _ParallelConcatStart"},
    {kKeepsState | kMayShareInput,
     "GuaranteeConst"},
    {kRejectsValues | kKeepsState | kWorksOnFiles,
     "ImmutableConst MatchingFiles ReadFile"},
    // Prints, summaries and changes of tables.
    {kKeepsState | kIsObserved,
     "LookupTableImport LookupTableImportV2 LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2 Print "
     "PrintV2 WriteAudioSummary WriteGraphSummary WriteHistogramSummary WriteImageSummary WriteRawProtoSummary "
     "WriteScalarSummary WriteSummary"},
    // Ops that call Python, or may wait for a disk.
    {kRejectsValues | kKeepsState | kIsObserved | kMayBlock,
     "CloseSummaryWriter CreateSummaryFileWriter EagerPyFunc FlushSummaryWriter ImportEvent InitializeTableV2 "
     "PyFunc PyFuncStateless"},
    {kRejectsValues | kKeepsState | kIsObserved | kMayBlock | kWorksOnFiles,
     "InitializeTableFromTextFileV2 WriteFile"},
    // Ops that wait for their group. Its other members learn of a failure from TensorFlow.
    {kKeepsState | kMayBlock | kNeedsExecutor,
     "CollectiveAllToAllV2 CollectiveAllToAllV3 CollectiveAssignGroupV2 CollectiveBcastRecv CollectiveBcastRecvV2 "
     "CollectiveBcastSend CollectiveBcastSendV2 CollectiveGather CollectiveGatherV2 CollectiveReduce "
     "CollectiveReduceScatterV2 CollectiveReduceV2 CollectiveReduceV3 NcclAllReduce NcclBroadcast NcclReduce "
     "_ScopedAllocator _ScopedAllocatorConcat _ScopedAllocatorSplit"},
    // Queues, iterators, transfers, checkpoints, a session's tensors and the debugger's ops.
    {kRejectsValues | kKeepsState | kIsObserved | kMayBlock | kNeedsExecutor,
     "ConsumeMutexLock DebugIdentity DebugIdentityV2 DebugIdentityV3 DebugNanCount DebugNumericSummary "
     "DebugNumericSummaryV2 DeleteSessionTensor DistributedSave GetSessionHandle GetSessionTensor IteratorGetNext "
     "IteratorGetNextAsOptional IteratorGetNextSync MapClear MapIncompleteSize MapPeek MapSize MapStage MapUnstage "
     "MapUnstageNoKey MergeV2Checkpoints MutexLock OrderedMapClear OrderedMapIncompleteSize OrderedMapPeek "
     "OrderedMapSize OrderedMapStage OrderedMapUnstage OrderedMapUnstageNoKey QueueClose QueueCloseV2 QueueDequeue "
     "QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 QueueDequeueV2 QueueEnqueue "
     "QueueEnqueueMany QueueEnqueueManyV2 QueueEnqueueV2 QueueIsClosed QueueIsClosedV2 QueueSize QueueSizeV2 "
     "RecordInput Recv Restore RestoreSlice RestoreV2 Save SaveSlices SaveV2 Send Stage StageClear StagePeek "
     "StageSize Unstage XlaRecv XlaSend _HostRecv _HostSend _Recv _Send"},
    // From here on, all ops are pure. These decode or encode files.
    {kRejectsValues | kWorksOnFiles,
     "DecodeAndCropJpeg DecodeBase64 DecodeBmp DecodeCSV DecodeCompressed DecodeGif DecodeImage DecodeJSONExample "
     "DecodeJpeg DecodeJxl DecodePaddedRaw DecodePng DecodeProtoV2 DecodeRaw DecodeWav DecodeWebP EncodeBase64 "
     "EncodeJpeg EncodeJpegVariableQuality EncodePng EncodeProto EncodeWav"},
    // Ops on strings that take any text.
    {0,
     "AsString AudioSummary AudioSummaryV2 Fingerprint ImageSummary MergeSummary ReduceJoin ScalarSummary "
     "SerializeManySparse SerializeSparse SerializeTensor ShardedFilename ShardedFilespec StaticRegexFullMatch "
     "StaticRegexReplace StringFormat StringJoin StringLength StringLower StringNGrams StringSplit StringSplitV2 "
     "StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringUpper TensorSummary "
     "TensorSummaryV2 UnicodeScript"},
    // Ops on strings that parse them, or take places in them.
    {kRejectsValues,
     "CompressElement DeserializeManySparse DeserializeSparse ExtractJpegShape GenerateVocabRemapping "
     "HistogramSummary ParseExample ParseExampleV2 ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample "
     "ParseSingleSequenceExample ParseTensor RegexFullMatch RegexReplace StringToNumber Substr UncompressElement "
     "UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeTranscode UnsortedSegmentJoin"},
    // Ops on sparse and ragged tensors, segments, sets, lists and maps.
    {kRejectsValues,
     "CSRSparseMatrixComponents CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor CTCBeamSearchDecoder "
     "CTCGreedyDecoder CTCLoss CompositeTensorVariantFromComponents CompositeTensorVariantToComponents "
     "ComputeAccidentalHits DenseCountSparseOutput DenseToCSRSparseMatrix DenseToDenseSetOperation "
     "DenseToSparseSetOperation DynamicPartition EditDistance EmptyTensorMap ParallelDynamicStitch RaggedBincount "
     "RaggedCountSparseOutput RaggedCross RaggedFillEmptyRows RaggedFillEmptyRowsGrad RaggedGather RaggedRange "
     "RaggedTensorFromVariant RaggedTensorToSparse RaggedTensorToTensor RaggedTensorToVariant "
     "RaggedTensorToVariantGradient ScatterNdNonAliasingAdd SegmentMax SegmentMin SegmentProd SetSize SparseAdd "
     "SparseAddGrad SparseBincount SparseConcat SparseCountSparseOutput SparseCross SparseCrossHashed "
     "SparseCrossV2 SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul SparseFillEmptyRows "
     "SparseFillEmptyRowsGrad SparseMatMul SparseMatrixMatMul SparseMatrixNNZ SparseMatrixOrderingAMD "
     "SparseMatrixSparseCholesky SparseMatrixSparseMatMul SparseMatrixTranspose SparseReduceMax "
     "SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseReorder SparseReshape "
     "SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2 SparseSegmentSumGradV2 SparseSlice SparseSliceGrad "
     "SparseSoftmax SparseSparseMaximum SparseSparseMinimum SparseSplit SparseTensorDenseAdd "
     "SparseTensorDenseMatMul SparseTensorToCSRSparseMatrix SparseToDense SparseToSparseSetOperation "
     "TensorListConcat TensorListConcatLists TensorListConcatV2 TensorListPushBackBatch TensorListScatter "
     "TensorListSplit TensorMapErase TensorMapHasKey TensorMapInsert TensorMapLookup TensorMapSize "
     "TensorMapStackKeys TensorStridedSliceUpdate UnravelIndex"},
    // Linear algebra.
    {kRejectsValues,
     "BandedTriangularSolve BatchCholesky BatchCholeskyGrad BatchMatrixBandPart BatchMatrixDeterminant "
     "BatchMatrixDiag BatchMatrixDiagPart BatchMatrixInverse BatchMatrixSetDiag BatchMatrixSolve "
     "BatchMatrixSolveLs BatchMatrixTriangularSolve BatchSelfAdjointEig BatchSelfAdjointEigV2 BatchSvd "
     "CholeskyGrad Eig Lu MatrixExponential MatrixLogarithm MatrixSquareRoot Qr SelfAdjointEig SelfAdjointEigV2 "
     "Svd XlaSelfAdjointEig XlaSvd"},
    // Ops on images that take boxes, scales or places.
    {kRejectsValues,
     "CombinedNonMaxSuppression CropAndResizeGradBoxes CropAndResizeGradImage ExtractGlimpse ExtractGlimpseV2 "
     "FractionalAvgPoolGrad FractionalMaxPoolGrad HistogramFixedWidth MaxPoolGradWithArgmax MaxPoolWithArgmax "
     "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 "
     "NonMaxSuppressionWithOverlaps NthElement ScaleAndTranslate ScaleAndTranslateGrad"},
    // Quantised ops.
    {0,
     "Dequantize QuantizeAndDequantize QuantizeDownAndShrinkRange QuantizeV2 QuantizedAdd QuantizedAvgPool "
     "QuantizedBatchNormWithGlobalNormalization QuantizedBiasAdd QuantizedConcat QuantizedConcatV2 QuantizedConv2D "
     "QuantizedConv2DAndRelu QuantizedConv2DAndReluAndRequantize QuantizedConv2DAndRequantize "
     "QuantizedConv2DPerChannel QuantizedConv2DWithBias QuantizedConv2DWithBiasAndRelu "
     "QuantizedConv2DWithBiasAndReluAndRequantize QuantizedConv2DWithBiasAndRequantize "
     "QuantizedConv2DWithBiasSignedSumAndReluAndRequantize QuantizedConv2DWithBiasSumAndRelu "
     "QuantizedConv2DWithBiasSumAndReluAndRequantize QuantizedDepthwiseConv2D QuantizedDepthwiseConv2DWithBias "
     "QuantizedDepthwiseConv2DWithBiasAndRelu QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize "
     "QuantizedInstanceNorm QuantizedMatMul QuantizedMatMulWithBias QuantizedMatMulWithBiasAndDequantize "
     "QuantizedMatMulWithBiasAndRelu QuantizedMatMulWithBiasAndReluAndRequantize "
     "QuantizedMatMulWithBiasAndRequantize QuantizedMaxPool QuantizedMul QuantizedRelu QuantizedRelu6 "
     "QuantizedReshape QuantizedResizeBilinear RequantizationRange RequantizationRangePerChannel Requantize "
     "RequantizePerChannel UniformDequantize UniformQuantize UniformQuantizedAdd UniformQuantizedClipByValue "
     "UniformQuantizedConvolution UniformQuantizedConvolutionHybrid UniformQuantizedDot UniformQuantizedDotHybrid "
     "UniformRequantize"},
    // Sound and special functions.
    {0,
     "AudioSpectrogram BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 "
     "BesselK1e BesselY0 BesselY1 Betainc Dawsn Expint FresnelCos FresnelSin Igamma IgammaGradA Igammac Mfcc "
     "RandomGammaGrad Spence"},
    // The rest: other ops on images, recurrent cells, searches, and XLA's own ops.
    {0,
     "AdjustContrast BatchNormWithGlobalNormalization BatchNormWithGlobalNormalizationGrad BatchToSpace BiasAddV1 "
     "BlockLSTM BlockLSTMGrad BlockLSTMGradV2 BlockLSTMV2 Conv Conv3DBackpropFilter Conv3DBackpropInput "
     "CumulativeLogsumexp DataFormatVecPermute Dilation2D Dilation2DBackpropFilter "
     "Dilation2DBackpropInput DrawBoundingBoxes DrawBoundingBoxesV2 EuclideanNorm "
     "ExtractVolumePatches Fact FusedPadConv2D FusedResizeAndPadConv2D GRUBlockCell GRUBlockCellGrad HostConst "
     "IsotonicRegression KMC2ChainInitialization KmeansPlusPlusInitialization LSTMBlockCell LSTMBlockCellGrad "
     "LinSpace ListDiff MaxPool3DGradGrad MaxPoolGradGrad MaxPoolGradGradV2 NearestNeighbors OptionalHasValue "
     "ParallelConcat SdcaFprint SdcaOptimizer SdcaOptimizerV2 SobolSample SpaceToBatch "
     "StochasticCastToInt TileGrad ToBool Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 Where "
     "XlaBroadcastHelper XlaConv XlaConvV2 XlaDot XlaDotV2 XlaEinsum XlaGather XlaKeyValueSort "
     "XlaOptimizationBarrier XlaPad XlaReducePrecision XlaRngBitGenerator XlaSharding XlaSort "
     "XlaSpmdShardToFullShape"},
};
// clang-format on

constexpr Effects kOfUnknownOps(kIsUnknown | kRejectsValues | kKeepsState | kIsObserved | kReadsVariables |
                                kWritesVariables | kWritesInput | kMayBlock | kMayShareInput);

std::vector<std::pair<std::string_view, int>> listed_effects() {
  std::vector<std::pair<std::string_view, int>> listed;
  for (auto [effects, ops] : kEffectsRows) {
    while (!ops.empty()) {
      const std::string_view op = ops.substr(0, ops.find(' '));
      listed.emplace_back(op, effects);
      ops.remove_prefix(std::min(op.size() + 1, ops.size()));
    }
  }
  return listed;
}

int effects_by_rule(const OpRule& rule) {
  const bool takes_variable = rule.handles.contains(0, 1) && rule.work != Work::kCollective;
  return (takes_variable ? kKeepsState | kReadsVariables : 0) | (rule.writes ? kWritesVariables : 0) |
         (rule.work == Work::kView ? kMayShareInput : 0);
}

}  // namespace

Effects effects_of(std::string_view op) {
  static const auto* const kByName = [] {
    auto* by_name = new std::unordered_map<std::string_view, int>;
    for (const OpRule* rule : all_rules()) (*by_name)[rule->name] = effects_by_rule(*rule);
    for (const auto& [name, effects] : listed_effects()) (*by_name)[name] |= effects;
    return by_name;
  }();
  const auto found = kByName->find(op);
  return found == kByName->end() ? kOfUnknownOps : Effects(found->second);
}

Effects effects_of(const graph::Node& node) {
  if (node.functions.empty()) return effects_of(node.op);
  Effects all(0);
  for (const auto& function : node.functions) {
    for (const graph::Node& inner : function->nodes) all = all | effects_of(inner);
  }
  return all;
}

std::vector<std::string_view> ops_with_listed_effects() {
  std::vector<std::string_view> names;
  for (const auto& [name, effects] : listed_effects()) names.push_back(name);
  return names;
}

}  // namespace xlalite::ops
