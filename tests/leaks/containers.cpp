#include <memory>
#include <string>
#include <unordered_map>

namespace app {
auto *sessions = new std::unordered_map<int, std::string>;
}

struct Node {
    std::shared_ptr<Node> peer;
};

__attribute__((noinline)) void remember(int id) { (*app::sessions)[id] = std::string(100, 'x'); }

__attribute__((noinline)) void make_cycle() {
    auto one = std::make_shared<Node>(), other = std::make_shared<Node>();
    one->peer = other;
    other->peer = one;
}

int main() {
    for (int id = 0; id < 100; id++) remember(id);
    for (int i = 0; i < 10; i++) make_cycle();
}
