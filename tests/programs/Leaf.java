/** Prints the nanoseconds that a call of a small method takes, for one that is chosen and for one that is not. */
public class Leaf {
    static long chosen(long state) { return state * 31 + 7; }

    static long other(long state) { return state * 31 + 7; }

    public static void main(String[] arguments) {
        boolean isChosen = arguments[0].equals("chosen");
        long calls = Long.parseLong(arguments[1]), state = 1, start = System.nanoTime();
        for (long call = 0; call < calls; call++) state = isChosen ? chosen(state) : other(state);
        System.out.println((double) (System.nanoTime() - start) / calls);
        System.out.println("state " + state);
    }
}
