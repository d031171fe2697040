# A user's project that can do without Pullback.
cmake_minimum_required(VERSION 3.22)
project(optional LANGUAGES CXX)
find_package(pullback QUIET)
message(STATUS "pullback_FOUND is ${pullback_FOUND}")
