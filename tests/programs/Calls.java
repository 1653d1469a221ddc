/** Each way in which a method can begin and end, on two threads. */
public class Calls {
    static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

    static void empty() {}

    static void fails() { throw new IllegalStateException(); }

    static void catches() {
        try {
            fails();
        } catch (IllegalStateException error) {
            empty();
        }
    }

    /** Its first instruction is that of a loop. */
    static int loops(int n) {
        while (n > 0) {
            switch (n--) {
                case 1: case 2: case 3: empty(); break;
                case 1000: return -1;
                default:
            }
        }
        return n;
    }

    static int unchosen() { return fib(1); }

    public static void main(String[] arguments) throws InterruptedException {
        int total = fib(3) + loops(2) + unchosen();
        catches();
        System.gc();
        Thread worker = new Thread(Calls::empty, "a worker with a long name");
        worker.start();
        worker.join();
        System.out.println(total);
    }
}
