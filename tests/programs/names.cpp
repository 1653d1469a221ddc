// Functions whose symbols are not their names.
static volatile int sink;

namespace mesh {
struct Grid {
    void refine(int) { sink++; }
    void refine(double) { sink++; }
    int operator[](int) { return sink; }
};

template <class Number>
Number sum(Number number) {
    return number + sink;
}
}  // namespace mesh

int main() {
    mesh::Grid grid;
    grid.refine(1), grid.refine(1.0), grid[0];
    mesh::sum(1), mesh::sum(1.0);
}
