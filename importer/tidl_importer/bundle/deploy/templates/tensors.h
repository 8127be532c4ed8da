// The types of model.h. tidl-api's buffers are char*, and char is unsigned on ARM, so read and write
// them only through these.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace model {

// A DetectionOutput's row. Its corners are fractions of the input's width and height.
struct Detection {
    float index, label, score, left, top, right, bottom;
};

enum class Type { kUint8, kInt8, kDetections };

// One input or output: channels x height x width bytes, from `offset` in its buffer.
struct Tensor {
    const char* name;
    Type type;
    std::size_t offset;
    int channels, height, width;
    // What one step of a byte is worth.
    float step;

    constexpr int size() const { return channels * height * width; }
    constexpr int index(int channel, int y, int x) const { return (channel * height + y) * width + x; }

    int byte(const char* buffer, int index) const {
        const int stored = static_cast<unsigned char>(buffer[offset + index]);
        return type == Type::kInt8 && stored > 127 ? stored - 256 : stored;
    }

    float value(const char* buffer, int index) const { return byte(buffer, index) * step; }

    // These two saturate.
    void set_byte(char* buffer, int index, int byte) const {
        const int lowest = type == Type::kInt8 ? -128 : 0;
        buffer[offset + index] = static_cast<char>(std::min(std::max(byte, lowest), lowest + 255));
    }

    void set_value(char* buffer, int index, float value) const {
        const float steps = std::fmin(std::fmax(value / step, -128.f), 255.f);
        set_byte(buffer, index, static_cast<int>(std::lrint(steps)));
    }

    // For Type::kDetections. Rows are copied, since they may start at any byte.
    std::vector<Detection> detections(const char* buffer) const {
        std::vector<Detection> found;
        Detection row;
        for (int start = 0; start < size(); start += sizeof row) {
            std::memcpy(&row, buffer + offset + start, sizeof row);
            if (row.index < 0) break;
            found.push_back(row);
        }
        return found;
    }
};

// An input that takes a picture's pixels.
struct Picture {
    Tensor tensor;
    // 3, or 1 for grey.
    int colours;
    bool is_rgb;
    // For each plane.
    int subtract[3];

    // `pixels` are as in a cv::Mat of the tensor's size: rows of BGR or of grey, `stride` bytes apart.
    void fill(char* buffer, const std::uint8_t* pixels, std::size_t stride) const {
        std::memset(buffer + tensor.offset, 0, tensor.size());
        for (int plane = 0; plane < colours; ++plane) {
            const int colour = is_rgb ? colours - 1 - plane : plane;
            for (int y = 0; y < tensor.height; ++y) {
                for (int x = 0; x < tensor.width; ++x) {
                    const int pixel = pixels[y * stride + x * colours + colour];
                    tensor.set_byte(buffer, tensor.index(plane, y, x), pixel - subtract[plane]);
                }
            }
        }
    }
};

}  // namespace model
