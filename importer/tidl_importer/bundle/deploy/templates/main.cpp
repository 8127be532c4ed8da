// Runs a file of the net's input frames on the planned cores, and prints what comes out.
// Edit it freely: `tidl deploy` keeps your edits.
//
//     sudo ./app [FRAMES [MODEL_FOLDER]]
#include <cstdio>
#include <fstream>
#include <map>
#include <memory>
#include <stdexcept>

// This must come first: tidl-api's other headers use its types without including it.
#include "executor.h"

#include "execution_object.h"
#include "execution_object_pipeline.h"
#include "model.h"

// A core, or a pipeline of two, and the frame that it is working on.
struct Lane {
    std::unique_ptr<tidl::ExecutionObjectPipeline> pipeline;
    std::vector<char> input = std::vector<char>(model::kInputBytes);
    std::vector<char> output = std::vector<char>(model::kOutputBytes);
    double milliseconds = 0;
    // When its frame should be done, which tells the lane to wait for next.
    double due = 0;
    int frame = -1;
};

static std::string label(int number) {
    const bool is_named = number >= 0 && number < static_cast<int>(model::kClassNames.size());
    return is_named ? model::kClassNames[number] : "class " + std::to_string(number);
}

// Your own code goes here.
static void use(int frame, const char* output) {
    for (const model::Tensor& tensor : model::kOutputs) {
        if (tensor.type == model::Type::kDetections) {
            for (const model::Detection& box : tensor.detections(output)) {
                std::printf("frame %d, %s: %.4f at %.4f %.4f %.4f %.4f\n", frame,
                            label(box.label).c_str(), box.score, box.left, box.top, box.right,
                            box.bottom);
            }
            continue;
        }
        int lowest = 0, highest = 0;
        for (int i = 0; i < tensor.size(); ++i) {
            if (tensor.byte(output, i) < tensor.byte(output, lowest)) lowest = i;
            if (tensor.byte(output, i) > tensor.byte(output, highest)) highest = i;
        }
        std::printf("frame %d, %s: from %g to %g, which is at index %d\n", frame, tensor.name,
                    tensor.value(output, lowest), tensor.value(output, highest), highest);
    }
}

static std::unique_ptr<tidl::Executor> load(tidl::DeviceType type, int cores,
                                            const tidl::Configuration& configuration, int group) {
    if (cores == 0) return nullptr;
    if (static_cast<int>(tidl::Executor::GetNumDevices(type)) < cores) {
        throw std::runtime_error("this board has too few cores; deploy with --eves and --dsps");
    }
    tidl::DeviceIds ids;
    for (int i = 0; i < cores; ++i) ids.insert(static_cast<tidl::DeviceId>(i));
    return std::unique_ptr<tidl::Executor>(new tidl::Executor(type, ids, configuration, group));
}

static Lane make_lane(const std::vector<tidl::ExecutionObject*>& cores, double milliseconds) {
    Lane lane;
    lane.pipeline.reset(new tidl::ExecutionObjectPipeline(cores));
    lane.milliseconds = milliseconds;
    if (lane.pipeline->GetInputBufferSizeInBytes() != model::kInputBytes ||
        lane.pipeline->GetOutputBufferSizeInBytes() != model::kOutputBytes) {
        throw std::runtime_error("the binaries are not those of model.h; copy the folder again");
    }
    lane.pipeline->SetInputOutputBuffer(tidl::ArgInfo(lane.input.data(), lane.input.size()),
                                        tidl::ArgInfo(lane.output.data(), lane.output.size()));
    return lane;
}

// Keeps every lane busy, and uses the results in the order of their frames.
static void run(std::vector<Lane>& lanes, std::istream& frames) {
    std::map<int, std::vector<char>> finished;
    int started = 0, used = 0;
    bool ends_in_a_frame = false;
    while (frames || used < started) {
        Lane& lane = *std::min_element(lanes.begin(), lanes.end(),
                                       [](const Lane& a, const Lane& b) { return a.due < b.due; });
        if (lane.frame >= 0) {
            lane.pipeline->ProcessFrameWait();
            finished[lane.frame] = lane.output;
        }
        // For a picture, call model::kPicture.fill(lane.input.data(), mat.data, mat.step) instead.
        if (frames.read(lane.input.data(), lane.input.size())) {
            lane.frame = started++;
            lane.due += lane.milliseconds;
            lane.pipeline->SetFrameIndex(lane.frame);
            lane.pipeline->ProcessFrameStartAsync();
        } else {
            ends_in_a_frame |= frames.gcount() > 0;
            lane.frame = -1;
            lane.due = INFINITY;
        }
        for (; finished.count(used); finished.erase(used++)) use(used, finished[used].data());
    }
    if (ends_in_a_frame) throw std::runtime_error("the file does not hold whole frames");
}

int main(int count, char** arguments) try {
    const std::string path = count > 1 ? arguments[1] : "frames.y";
    const auto configuration = model::configuration(count > 2 ? arguments[2] : "../model");
    for (const std::string& file : {path, configuration.netBinFile, configuration.paramsBinFile}) {
        if (!std::ifstream(file)) throw std::runtime_error("cannot read " + file);
    }
    // The Executors must outlive the lanes.
    const auto eves = load(tidl::DeviceType::EVE, model::kEves, configuration, 1);
    const int dsp_group = model::kIsPipeline ? 2 : 1;
    const auto dsps = load(tidl::DeviceType::DSP, model::kDsps, configuration, dsp_group);
    std::vector<Lane> lanes;
    if (model::kIsPipeline) {
        // A core takes a second frame while it works on the first.
        for (int i = 0; i < 2 * model::kEves; ++i) {
            lanes.push_back(make_lane({(*eves)[i % eves->GetNumExecutionObjects()],
                                       (*dsps)[i % dsps->GetNumExecutionObjects()]},
                                      model::kEveMilliseconds + model::kDspMilliseconds));
        }
    } else {
        for (int i = 0; i < model::kEves; ++i) {
            lanes.push_back(make_lane({(*eves)[i]}, model::kEveMilliseconds));
        }
        for (int i = 0; i < model::kDsps; ++i) {
            lanes.push_back(make_lane({(*dsps)[i]}, model::kDspMilliseconds));
        }
    }
    std::ifstream frames(path, std::ios::binary);
    run(lanes, frames);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
}
