# A user's project, which finds an installed Pullback.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

find_package(pullback 0.1 REQUIRED)
add_executable(housing ../../../samples/housing.cpp)
target_link_libraries(housing PRIVATE pullback::pullback)
