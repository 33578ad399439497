import java.io.PrintWriter;
import java.util.HashMap;
import java.util.Random;

/** Counts words, which makes far more garbage than it keeps. */
public class Index {
    public static void main(String[] arguments) {
        var counts = new HashMap<String, Integer>();
        var random = new Random(0);
        for (int i = 0; i < 2_000_000; i++) counts.merge("word-" + random.nextInt(600_000), 1, Integer::sum);
        try (var out = new PrintWriter(System.out)) {
            counts.forEach((word, count) -> out.println(word + " " + count));
        }
    }
}
