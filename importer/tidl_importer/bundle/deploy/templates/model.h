// This model's contract and plan. `tidl deploy` writes it again each time, so do not edit it.
//
// What the application must do itself:
$left_to_do
#pragma once

#include <string>

#include "configuration.h"
#include "tensors.h"

namespace model {

constexpr std::size_t kInputBytes = $input_bytes, kOutputBytes = $output_bytes;

$tensors

const std::vector<std::string> kClassNames = {$class_names};

// In a pipeline, group 1 runs on the EVEs and then group 2 on the DSPs. Otherwise every core runs
// the whole net, as group 1. The times are estimates, for one frame on one core.
constexpr bool kIsPipeline = $is_pipeline;
constexpr int kEves = $eves, kDsps = $dsps;
constexpr double kEveMilliseconds = $eve_ms, kDspMilliseconds = $dsp_ms;

// `folder` holds the two binaries.
inline tidl::Configuration configuration(const std::string& folder) {
    tidl::Configuration c;
    c.netBinFile = folder + "/$net";
    c.paramsBinFile = folder + "/$params";
    c.inNumChannels = kInputs[0].channels;
    c.inHeight = kInputs[0].height;
    c.inWidth = kInputs[0].width;
    c.PARAM_HEAP_SIZE = $param_heap;
    c.NETWORK_HEAP_SIZE = $network_heap;
    c.runFullNet = !kIsPipeline;
    c.layerIndex2LayerGroupId = {$groups};
    // These freeze the ranges. The steps above are right only while they are frozen.
    c.quantHistoryParam1 = c.quantHistoryParam2 = c.quantMargin = 0;
    return c;
}

}  // namespace model
