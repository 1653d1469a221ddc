// Calls each of 10,000 functions once.
static volatile int sink;

#define TEN(make, name) \
    make(name##0) make(name##1) make(name##2) make(name##3) make(name##4) \
    make(name##5) make(name##6) make(name##7) make(name##8) make(name##9)
#define HUNDRED(make, name) \
    TEN(make, name##0) TEN(make, name##1) TEN(make, name##2) TEN(make, name##3) TEN(make, name##4) \
    TEN(make, name##5) TEN(make, name##6) TEN(make, name##7) TEN(make, name##8) TEN(make, name##9)
#define THOUSAND(make, name) \
    HUNDRED(make, name##0) HUNDRED(make, name##1) HUNDRED(make, name##2) HUNDRED(make, name##3) HUNDRED(make, name##4) \
    HUNDRED(make, name##5) HUNDRED(make, name##6) HUNDRED(make, name##7) HUNDRED(make, name##8) HUNDRED(make, name##9)
#define ALL(make, name) \
    THOUSAND(make, name##0) THOUSAND(make, name##1) THOUSAND(make, name##2) THOUSAND(make, name##3) \
    THOUSAND(make, name##4) THOUSAND(make, name##5) THOUSAND(make, name##6) THOUSAND(make, name##7) \
    THOUSAND(make, name##8) THOUSAND(make, name##9)

#define DEFINE(name) void name(void) { sink++; }
#define CALL(name) name();

ALL(DEFINE, function_)

int main(void) { ALL(CALL, function_) }
