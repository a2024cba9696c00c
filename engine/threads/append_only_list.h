#pragma once

#include <atomic>
#include <utility>

namespace tilejit::engine {

// A list that threads may search and add to at once, with no lock. Items stay where they are until
// the list dies.
template <typename T>
class AppendOnlyList {
 public:
  AppendOnlyList() = default;
  AppendOnlyList(const AppendOnlyList&) = delete;
  AppendOnlyList& operator=(const AppendOnlyList&) = delete;
  ~AppendOnlyList() {
    for (Link* link = newest_.load(); link != nullptr;) delete std::exchange(link, link->older);
  }

  template <typename... Arguments>
  T& Add(Arguments&&... arguments) {
    Link* link = new Link{T(std::forward<Arguments>(arguments)...), newest_.load()};
    while (!newest_.compare_exchange_weak(link->older, link)) {
    }
    return link->item;
  }

  // The newest item that `wanted` accepts, or null.
  template <typename Predicate>
  T* Find(Predicate wanted) {
    for (Link* link = newest_.load(); link != nullptr; link = link->older) {
      if (wanted(link->item)) return &link->item;
    }
    return nullptr;
  }

  template <typename Visit>
  void ForEach(Visit visit) {
    for (Link* link = newest_.load(); link != nullptr; link = link->older) visit(link->item);
  }

 private:
  struct Link {
    T item;
    Link* older;
  };

  std::atomic<Link*> newest_ = nullptr;
};

}  // namespace tilejit::engine
