#pragma once

// What graph text may hold. Each bound is far above real use; together they keep the parser's time,
// memory and stack in line with the length of the text.
namespace tilejit::text {

inline constexpr int kMaxTextBytes = 4 << 20;
inline constexpr int kMaxWordLength = 128;  // Of a name or a number.
inline constexpr int kMaxNesting = 100;     // Of brackets and signs.
inline constexpr int kMaxListLength = 16;
// Of a size such as 2*inner + 1, once multiplied out.
inline constexpr int kMaxSizeTerms = 16;
inline constexpr int kMaxSizeDegree = 8;
// Each use of a name copies the size or list that it stands for. This bounds all those terms.
inline constexpr int kMaxCopiedTerms = 1'000'000;

}  // namespace tilejit::text
