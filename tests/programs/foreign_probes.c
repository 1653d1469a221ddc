// USDT probes as SystemTap's header makes them. One fires only while its semaphore is raised.
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

#define SEMAPHORE(name) volatile unsigned short shop_##name##_semaphore __attribute__((section(".probes")))
SEMAPHORE(open);
SEMAPHORE(close);
SEMAPHORE(sale);

int main(void) {
    for (int day = 0; day < 2; day++) {
        DTRACE_PROBE1(shop, open, day);
        if (shop_sale_semaphore) DTRACE_PROBE(shop, sale);
        DTRACE_PROBE(shop, close);
    }
}
