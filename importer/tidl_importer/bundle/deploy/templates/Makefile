# On the board: make && sudo ./app

TIDL_API_DIR ?= /usr/share/ti/tidl/tidl_api
TIDL_LIBRARY ?= $(TIDL_API_DIR)/tidl_api.a
# BeagleBoard's images name TI's OpenCL library differently from TI's own.
OPENCL ?= $(if $(wildcard /usr/lib/libTIOpenCL.* /usr/lib/*/libTIOpenCL.*),-lTIOpenCL,-lOpenCL)
LIBS ?= $(OPENCL) -locl_util -lpthread

CXXFLAGS ?= -O2 -Wall -Werror
INCLUDES = -isystem $(TIDL_API_DIR)/inc -isystem /usr/share/ti/opencl

app: main.cpp model.h tensors.h
	$(CXX) -std=c++11 $(CXXFLAGS) $(INCLUDES) main.cpp $(TIDL_LIBRARY) $(LDFLAGS) $(LIBS) -o $@

.PHONY: clean
clean:
	rm -f app
