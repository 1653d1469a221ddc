// One thread computes below two callers, and another sleeps, until the process is killed.
public class Busy {
    static volatile long sink;

    static long burn(long seed) {
        for (int step = 0; step < 200000; step++) {
            seed = seed * 6364136223846793005L + 1442695040888963407L;
        }
        return seed;
    }

    static void solve() {
        sink = burn(sink); // the calling line
    }

    static void doze() {
        try {
            Thread.sleep(1000000);
        } catch (InterruptedException ignored) {
        }
    }

    public static void main(String[] arguments) {
        new Thread(Busy::doze).start();
        System.out.println("ready");
        while (true) {
            solve();
        }
    }
}
