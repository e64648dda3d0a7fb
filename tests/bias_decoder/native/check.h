// Assertions for the C++ tests.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>

inline void expect_near(double actual, double expected, double tolerance, const char* what) {
  if (std::abs(actual - expected) <= tolerance) return;
  std::printf("FAILED %s: actual %.9g, expected %.9g within %g\n", what, actual, expected,
              tolerance);
  std::exit(1);
}

inline void expect(bool condition, const char* what) { expect_near(condition, true, 0, what); }

void test_search();
